//! A node's home and settings, and the assembly of its services. Internal.
