//! The two forms of a log's lines. Each is one line, whatever a child or an error put into it.

use std::fmt;

use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::fmt::format::{self, JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::registry::LookupSpan;

use crate::trace::Context;

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub(super) fn layer<S, W>(self, writer: W) -> Box<dyn Layer<S> + Send + Sync>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
        W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
    {
        // It would report a failed write by printing, which panics if that is what failed.
        let layer = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
        match self {
            Self::Text => {
                layer.event_format(SingleLine(self, format::format().with_target(false))).boxed()
            }
            Self::Json => {
                let json = format::format().json().flatten_event(true).with_current_span(false);
                layer.fmt_fields(JsonFields::new()).event_format(SingleLine(self, json)).boxed()
            }
        }
    }
}

/// Wraps the library's formatter, to add trace ids to JSON and to escape control characters in
/// text.
struct SingleLine<F>(Format, F);

impl<S, N, F> FormatEvent<S, N> for SingleLine<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        self.1.format_event(context, Writer::new(&mut line), event)?;
        let line = line.trim_end();
        let ids =
            context.event_scope().and_then(Context::nearest).and_then(|context| context.ids());
        match (self.0, ids.zip(line.strip_suffix('}'))) {
            (Format::Json, Some(((trace, span), open))) => {
                writeln!(writer, r#"{open},"trace_id":"{trace}","span_id":"{span}"}}"#)
            }
            (Format::Json, None) => writeln!(writer, "{line}"),
            (Format::Text, _) => {
                for c in line.chars() {
                    if c.is_control() {
                        write!(writer, "{}", c.escape_default())?;
                    } else {
                        writer.write_char(c)?;
                    }
                }
                writeln!(writer)
            }
        }
    }
}
