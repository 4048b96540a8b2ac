entity-types: [entity, agent-manifest]
names: [[defaults, agent-manifests, echo]]
manifest:
  name: echo
  displayName: Echo
  description: Streams your message back. It needs no model.
  template:
    kind: prompt
    name: echo
    model: {id: echo, provider: echo}
