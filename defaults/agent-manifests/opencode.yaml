entity-types: [entity, agent-manifest]
names: [[defaults, agent-manifests, opencode]]
manifest:
  name: opencode
  displayName: opencode
  description: opencode with its own tools, contained to the working directory.
  parameters:
    properties:
      - {name: model, kind: string, default: default, description: "The model's id, as PROVIDER/ID."}
  template:
    kind: prompt
    name: opencode
    instructions: |
      You run in a sandbox. If something is refused, say so, and do not look for a way around it.
    metadata:
      trust-profile: dev
    model:
      id: ${model}
      provider: acp
      connection: {kind: stdio, command: opencode, args: [acp]}
      options:
        agent:
          name: opencode
          install: npm install -g opencode-ai
          mode: build
          asksBeforeCommands: true
          reset: [.agents, .cache/opencode, .claude, .config/opencode, .local/share/opencode, .local/state/opencode, .opencode]
          keep: [.local/share/opencode/opencode*.db*]
          settings:
            env:
              OPENCODE_DISABLE_AUTOUPDATE: "1"
              OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
              OPENCODE_DISABLE_MODELS_FETCH: "1"
              OPENCODE_PURE: "1"
              # This outranks the project's settings.
              OPENCODE_CONFIG_CONTENT:
                share: disabled
                snapshot: false
                # The sandbox decides what it reaches outside the project.
                permission: &asks {bash: ask, edit: ask, webfetch: ask, external_directory: allow}
                agent: {build: {permission: *asks}, general: {permission: *asks}}
                experimental: {continue_loop_on_deny: true, mcp_timeout: 86400000}
          withModel:
            env:
              OPENCODE_CONFIG_CONTENT: {model: "{{model}}"}
          apis:
            - provider: openai-compatible
              settings:
                env:
                  OPENCODE_CONFIG_CONTENT:
                    model: endpoint/{{model}}
                    enabled_providers: [endpoint]
                    provider:
                      endpoint:
                        npm: "@ai-sdk/openai-compatible"
                        options: {baseURL: "{{origin}}/v1", apiKey: "{{key}}"}
                        models: {"{{model}}": {}}
            - provider: anthropic
              modelPrefix: anthropic/
              settings:
                env:
                  OPENCODE_CONFIG_CONTENT:
                    enabled_providers: [anthropic]
                    provider: {anthropic: {options: {baseURL: "{{origin}}/v1", apiKey: "{{key}}"}}}
            - provider: openai
              modelPrefix: openai/
              settings:
                env:
                  OPENCODE_CONFIG_CONTENT:
                    enabled_providers: [openai]
                    provider: {openai: {options: {baseURL: "{{origin}}/v1", apiKey: "{{key}}"}}}
            - provider: gemini
              modelPrefix: google/
              settings:
                env:
                  OPENCODE_CONFIG_CONTENT:
                    enabled_providers: [google]
                    provider: {google: {options: {baseURL: "{{origin}}/v1", apiKey: "{{key}}"}}}
            - provider: openrouter
              modelPrefix: openrouter/
              settings:
                env:
                  OPENCODE_CONFIG_CONTENT:
                    enabled_providers: [openrouter]
                    provider: {openrouter: {options: {baseURL: "{{origin}}/v1", apiKey: "{{key}}"}}}
          signIn:
            args: [auth, login]
            files: [.local/share/opencode/auth.json]
            hosts: [api.github.com, api.githubcopilot.com, auth.openai.com, chatgpt.com, github.com, opencode.ai]
