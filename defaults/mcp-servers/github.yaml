entity-types: [entity, mcp-server]
names: [[defaults, mcp-servers, github]]
mcp-server:
  serverName: github
  description: Repositories, issues and pull requests, through the server that GitHub hosts.
  connection:
    kind: key
    endpoint: https://api.githubcopilot.com/mcp/
    apiKey: ${GITHUB_TOKEN}
  approvalMode: {kind: always}
