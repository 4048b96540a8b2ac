entity-types: [entity, agent-manifest]
names: [[defaults, agent-manifests, github-copilot]]
manifest:
  name: github-copilot
  displayName: GitHub Copilot
  description: The Copilot CLI with its own tools, contained to the working directory.
  parameters:
    properties:
      - {name: model, kind: string, default: auto, description: "The model's id."}
      - name: endpoint
        kind: string
        description: The base URL of an OpenAI-compatible server. With one, Copilot runs offline.
  template:
    kind: prompt
    name: github-copilot
    model:
      id: ${model}
      provider: github-copilot
      connection:
        endpoint: ${endpoint}
    instructions: |
      Your tools run in a sandbox. If something is refused, say so, and do not look for a way around it.
    metadata:
      trust-profile: dev
