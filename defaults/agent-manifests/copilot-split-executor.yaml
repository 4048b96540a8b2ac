entity-types: [entity, agent-manifest]
names: [[defaults, agent-manifests, copilot-split-executor]]
manifest:
  name: copilot-split-executor
  displayName: GitHub Copilot on a worker
  description: The Copilot CLI and its own tools run on a worker. The chat and all other tools stay here.
  parameters:
    properties:
      - name: worker-profile
        kind: executor
        required: true
        description: A machine, where Copilot runs under `dev`, or a trust profile that names one and says what Copilot may touch there.
      - name: working-directory
        kind: string
        description: A folder on the worker. With none, the worker keeps one for the session.
      - {name: model, kind: string, default: auto, description: "The model's id."}
      - name: endpoint
        kind: string
        description: The base URL of an OpenAI-compatible server. With one, Copilot runs offline.
  template:
    kind: prompt
    name: copilot-split-executor
    model:
      id: ${model}
      provider: github-copilot
      connection:
        endpoint: ${endpoint}
      options:
        executor: worker
        additionalProperties:
          working-directory: ${working-directory}
    instructions: |
      Your shell and file tools run on a worker. The workspace, session and GitHub tools run on the
      user's machine, and do not see the worker's files.
      If something is refused, say so, and do not look for a way around it.
  resources:
    - kind: executor
      id: parameter
      name: worker
      options: {parameter: worker-profile, default-trust-profile: dev}
    - {kind: tool, id: fixed, name: workspace-gui}
    - {kind: tool, id: fixed, name: workspace-entity}
    - {kind: tool, id: fixed, name: current-session}
    - {kind: tool, id: mcp-server-entity, name: github}
