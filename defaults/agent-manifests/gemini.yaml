entity-types: [entity, agent-manifest]
names: [[defaults, agent-manifests, gemini]]
manifest:
  name: gemini
  displayName: Gemini CLI
  description: Gemini CLI with its own tools, contained to the working directory.
  parameters:
    properties:
      - {name: model, kind: string, default: default, description: "The model's id."}
  template:
    kind: prompt
    name: gemini
    instructions: |
      You run in a sandbox. If something is refused, say so, and do not look for a way around it.
    metadata:
      trust-profile: dev
    model:
      id: ${model}
      provider: acp
      connection: {kind: stdio, command: gemini, args: [--acp]}
      options:
        agent:
          name: gemini
          install: npm install -g @google/gemini-cli
          mode: default
          asksBeforeCommands: true
          reset: [.gemini, .agents, .env]
          keep: [.gemini/projects.json, .gemini/tmp]
          settings:
            env:
              GEMINI_CLI_NO_RELAUNCH: "true"
              GEMINI_CLI_TRUST_WORKSPACE: "true"
              GEMINI_SANDBOX: "false"
              # The system's settings outrank those of the project.
              GEMINI_CLI_SYSTEM_SETTINGS_PATH: "{{home}}/.gemini/system.json"
            files:
              .gemini/system.json:
                general: {defaultApprovalMode: default, enableAutoUpdate: false}
                hooksConfig: {enabled: false}
                mcp: {allowed: [outrigger]}
                privacy: {usageStatisticsEnabled: false}
              .gemini/policies/outrigger.toml: |
                [[rule]]
                toolName = "run_shell_command"
                # With no pattern, it would still run the commands that it takes for safe unasked.
                argsPattern = "command"
                decision = "ask_user"
                priority = 999
                modes = ["default", "autoEdit"]

                [[rule]]
                mcpName = "outrigger"
                toolName = "*"
                decision = "allow"
                priority = 999
          withModel:
            env: {GEMINI_MODEL: "{{model}}"}
          apis:
            - provider: gemini
              settings:
                env: {GOOGLE_GEMINI_BASE_URL: "{{origin}}", GEMINI_API_KEY: "{{key}}"}
          signIn:
            args: []
            files: [.gemini/oauth_creds.json, .gemini/google_accounts.json]
            hosts: [cloudcode-pa.googleapis.com, oauth2.googleapis.com, www.googleapis.com]
            settings:
              env: {NO_BROWSER: "true"}
              files:
                .gemini/system.json:
                  security: {auth: {selectedType: oauth-personal}}
