entity-types: [entity, agent-manifest]
names: [[defaults, agent-manifests, claude]]
manifest:
  name: claude
  displayName: Claude Code
  description: Claude Code with its own tools, contained to the working directory.
  parameters:
    properties:
      - {name: model, kind: string, default: default, description: "The model's id."}
  template:
    kind: prompt
    name: claude
    instructions: |
      You run in a sandbox. If something is refused, say so, and do not look for a way around it.
    metadata:
      trust-profile: dev
    model:
      id: ${model}
      provider: acp
      connection: {kind: stdio, command: claude-agent-acp}
      options:
        agent:
          name: claude
          install: npm install -g @agentclientprotocol/claude-agent-acp
          mode: default
          asksBeforeCommands: true
          reset: [.claude, .claude.json]
          keep: [.claude/projects]
          # These settings outrank those of the project and of the home.
          sessionMeta:
            claudeCode:
              options:
                strictMcpConfig: true
                # They would wake the agent with no turn running, or work outside the project.
                disallowedTools: [CronCreate, EnterWorktree, Monitor, ScheduleWakeup]
                settings:
                  disableAllHooks: true
                  sandbox: {enabled: false}
                  permissions: {ask: [Bash], allow: [mcp__outrigger]}
          settings:
            env:
              CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
              ENABLE_TOOL_SEARCH: "false"
            files:
              .claude/settings.json: {permissions: {defaultMode: default}}
          withModel:
            env: {ANTHROPIC_MODEL: "{{model}}"}
          apis:
            - provider: anthropic
              settings:
                env: {ANTHROPIC_BASE_URL: "{{origin}}", ANTHROPIC_API_KEY: "{{key}}"}
          signIn:
            args: [--cli, auth, login, --claudeai]
            files: [.claude/.credentials.json]
            hosts: [api.anthropic.com, claude.ai, claude.com, platform.claude.com]
