//! The terminal UI of `run` and `attach`. It is a viewer like any other, with no rights of its own:
//! it draws what `outrigger-viewer` describes, and turns keys into that crate's intents.

mod app;
mod bell;
mod composer;
mod dialog;
mod error;
mod feed;
mod first_run;
mod form;
mod jobs;
mod markdown;
mod panel;
mod picker;
mod placement;
mod prompt;
mod screen;
mod scrollback;
mod session;
mod sheet;
mod syntax;
mod text;
mod transcript;

pub use self::app::{Settings, run};
pub use self::error::Error;
pub use self::first_run::choose_model;
pub use self::form::ParameterForm;
pub use self::jobs::attach;
pub use self::picker::pick_session;
pub use self::screen::until_signal;
