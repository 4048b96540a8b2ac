//! What `--help` shows below the flags.

pub(super) const FIRST: &str = "\
To begin:
  outrigger demo                        see it all work, with no model
  outrigger doctor                      see what works on this machine
  outrigger run                         choose a model, and start a coding agent in this folder

Settings (config.toml), keys and sessions are in this machine's home: OUTRIGGER_HOME, or else
~/.local/share/outrigger. A command that needs the node starts it in the background.";

pub(super) const UP: &str = "\
The addresses, --hub and --store are kept for the next start. To change one while the node runs,
first run `outrigger down`.

Examples:
  outrigger up --detach
  outrigger up --detach --listen 0.0.0.0:7420 --advertise laptop.lan
  outrigger up --hub https://server.lan:7420";

pub(super) const INVITE: &str = "\
Examples:
  outrigger invite build --mine --role worker
  outrigger invite ci --mine --role client --ttl 2h";

pub(super) const GET: &str = "\
To edit an entity, print it and apply it again:
  outrigger get trust-profile mcp-files > profile.json
  outrigger apply profile.json";

pub(super) const SECRET_SET: &str = "\
The value is never an argument, where other users could see it. Its last line break is dropped.

Examples:
  outrigger secret set ANTHROPIC_API_KEY
  outrigger secret set npm-token < token.txt";

pub(super) const RUN: &str = "\
Examples:
  outrigger run --model ollama/qwen3
  outrigger run --model openai/qwen3 --endpoint http://localhost:8080/v1 -p 'What does this do?'
  outrigger run agent.yaml --tools-on build --cwd /srv/project
  git diff | outrigger run --model ollama/qwen3 -p 'Review this'
  outrigger run --copy --on server --detach -p 'Fix the flaky test'
  outrigger run --allow pytest --attach bug.png -p 'Fix what this shows'
  outrigger run --continue --model ollama/qwen3";

pub(super) const ACP: &str = "\
An editor starts this command, and talks to it on standard input and output. The flags describe the
sessions that the editor makes. Their folder is the editor's, unless one is given.

Examples:
  outrigger acp --model ollama/qwen3
  outrigger acp agent.yaml --tools-on build --cwd /srv/project --background";

pub(super) const MODELS: &str = "\
Examples:
  outrigger models
  outrigger models openai --endpoint https://gateway.example.com/v1 --key-secret gateway";

pub(super) const MCP_ADD: &str = "\
Examples:
  outrigger mcp add notes -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  outrigger mcp add tracker https://tracker.example/mcp
  outrigger run --mcp notes";

pub(super) const MCP_IMPORT: &str = "\
Example:
  outrigger mcp import ~/.cursor/mcp.json --write";

pub(super) const MCP_SERVE: &str = "\
Example:
  outrigger secret set editor
  outrigger mcp serve files --listen 127.0.0.1:7450 --token-secret editor";

pub(super) const EXEC: &str = "\
Examples:
  outrigger exec --trust-profile dev -- bash
  outrigger exec --trust-profile read-only -- touch refused";

pub(super) const FORWARD: &str = "\
Examples:
  outrigger forward 3f2a 5173
  outrigger forward 3f2a 3000:8080";

pub(super) const COMPLETIONS: &str = "\
For bash, put this line into ~/.bashrc:
  source <(outrigger completions bash)";
