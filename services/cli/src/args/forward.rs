//! The arguments of `forward`.

use clap::Args;

use super::Session;

#[derive(Args)]
pub(crate) struct Forward {
    #[command(flatten)]
    pub(crate) session: Session,
    /// The port inside the sandbox, and the one here if that is to be another; 0 picks a free one
    #[arg(value_name = "PORT[:LOCAL]", value_parser = ports)]
    pub(crate) ports: (u16, u16),
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (inside, here) = text.split_once(':').unwrap_or((text, text));
    let inside = inside.parse().ok().filter(|port| *port > 0);
    inside.zip(here.parse().ok()).ok_or("expected PORT or PORT:LOCAL, such as 3000 or 3000:8080")
}
