entity-types: [entity, agent-manifest]
names: [[defaults, agent-manifests, codex]]
manifest:
  name: codex
  displayName: Codex
  description: Codex with its own tools, contained to the working directory.
  parameters:
    properties:
      - {name: model, kind: string, default: default, description: "The model's id."}
  template:
    kind: prompt
    name: codex
    instructions: |
      You run in a sandbox. If something is refused, say so, and do not look for a way around it.
    metadata:
      trust-profile: dev
    model:
      id: ${model}
      provider: acp
      connection: {kind: stdio, command: codex-acp}
      options:
        agent:
          name: codex
          install: npm install -g @agentclientprotocol/codex-acp
          # Its other modes need its own sandbox, which cannot start inside ours.
          mode: permission-profile:outrigger
          hiddenModes: [read-only, workspace-write, agent, agent-full-access]
          reset: [.codex, .agents]
          keep: [.codex/sessions, .codex/state_*, .codex/thread_history_*]
          settings:
            env:
              CODEX_PATH: "{{home}}/.codex/app-server"
              INITIAL_AGENT_MODE: permission-profile:outrigger
            files:
              .codex/app-server: |
                #!/bin/sh
                # Codex asks before each command and edit only under the policy `untrusted`. Its
                # app server takes that policy, but neither its settings nor its adapter can name it.
                unset CODEX_PATH
                if [ "$1" != app-server ]; then exec codex-acp cli "$@"; fi
                sed -u -E 's/"approvalPolicy":"[a-z-]+"/"approvalPolicy":"untrusted"/' | codex-acp cli "$@"
              .codex/config.toml: |
                default_permissions = "outrigger"
                permissions.outrigger.filesystem.":root" = "write"
                permissions.outrigger.network.enabled = true
                check_for_update_on_startup = false
                analytics.enabled = false
                features.hooks = false
                features.plugins = false
                features.apps = false
          # Only here can it be told not to ask for the calls that the owner asks for.
          withTools:
            files:
              .codex/config.toml: |
                mcp_servers.outrigger.url = "{{origin}}/mcp"
                mcp_servers.outrigger.http_headers.Authorization = "Bearer {{key}}"
                mcp_servers.outrigger.default_tools_approval_mode = "approve"
                mcp_servers.outrigger.tool_timeout_sec = 86400
          withModel:
            files:
              .codex/config.toml: |
                model = "{{model}}"
          apis:
            - provider: openai
              settings:
                env: {OUTRIGGER_PLACEHOLDER: "{{key}}"}
                files:
                  .codex/config.toml: |
                    model_provider = "outrigger"
                    model_providers.outrigger.name = "Outrigger"
                    model_providers.outrigger.base_url = "{{origin}}/v1"
                    model_providers.outrigger.env_key = "OUTRIGGER_PLACEHOLDER"
                    model_providers.outrigger.wire_api = "responses"
          signIn:
            args: [cli, login, --device-auth]
            files: [.codex/auth.json]
            hosts: [api.openai.com, auth.openai.com, chatgpt.com]
