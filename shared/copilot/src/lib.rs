//! GitHub Copilot's CLI as a model provider. Internal.
