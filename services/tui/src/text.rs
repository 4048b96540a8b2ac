//! Fitting text to a width. All that passes here has its control characters spelled out.

use outrigger_viewer::format::{Badge, Tone, escape};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

/// One row of the screen.
pub(crate) type Row = Line<'static>;

/// Rows of one width, as they are being made.
#[derive(Default)]
pub(crate) struct Page {
    pub(crate) width: usize,
    pub(crate) rows: Vec<Row>,
}

impl Page {
    pub(crate) fn new(width: impl Into<usize>) -> Self {
        Self { width: width.into(), rows: Vec::new() }
    }

    pub(crate) fn gap(&mut self) {
        self.rows.push(Row::default());
    }

    /// Wraps a line, with `mark` before its first row and as much space before the others.
    pub(crate) fn add<'a>(&mut self, mark: impl Into<Span<'static>>, line: impl Into<Line<'a>>) {
        let mark = mark.into();
        let space = Span::raw(" ".repeat(mark.width()));
        self.hang([mark, space], line.into());
    }

    /// Like [`Page::add`], for text of many lines.
    pub(crate) fn text(&mut self, mark: impl Into<Span<'static>>, text: &str, style: Style) {
        let mut mark = mark.into();
        let space = Span::raw(" ".repeat(mark.width()));
        for line in text.lines() {
            self.add(std::mem::replace(&mut mark, space.clone()), Span::styled(line, style));
        }
    }

    /// Wraps a line, with one margin for its first row and one for the others.
    pub(crate) fn hang(&mut self, [mut margin, others]: [Span<'static>; 2], line: Line) {
        for mut row in wrap(&line, self.width.saturating_sub(margin.width())) {
            row.spans.insert(0, std::mem::replace(&mut margin, others.clone()));
            self.rows.push(row);
        }
    }

    /// Keeps `kept` of the rows from `start` on, and says how many that leaves out.
    pub(crate) fn fold(&mut self, start: usize, kept: usize) {
        let hidden = self.rows.len().saturating_sub(start + kept);
        if hidden > 1 {
            self.rows.truncate(start + kept);
            self.rows.push(clip(format!("    … {hidden} more lines (Ctrl-O)").dim(), self.width));
        }
    }

    /// Does what [`Page::fold`] does, but keeps the last rows.
    pub(crate) fn fold_to_end(&mut self, start: usize, kept: usize) {
        let hidden = self.rows.len().saturating_sub(start + kept);
        if hidden > 1 {
            let note = clip(format!("  └ … {hidden} more lines (Ctrl-O)").dim(), self.width);
            self.rows.splice(start..start + hidden, [note]);
        }
    }
}

pub(crate) fn badge(Badge { tone, text }: Badge) -> Span<'static> {
    match tone {
        Tone::Plain => text.dim(),
        Tone::Good => text.green(),
        Tone::Warning => text.yellow(),
        Tone::Bad => text.red(),
    }
}

fn escaped(line: &Line) -> Vec<Span<'static>> {
    let safe = |span: &Span| escape(&span.content.replace('\t', "    "), &[]);
    line.iter().map(|span| Span::styled(safe(span), line.style.patch(span.style))).collect()
}

/// A grapheme, which takes one or two cells.
type Glyph<'a> = (&'a str, Style);

fn glyphs<'a>(spans: &'a [Span]) -> impl Iterator<Item = Glyph<'a>> {
    spans
        .iter()
        .flat_map(|span| span.styled_graphemes(Style::new()))
        .map(|grapheme| (grapheme.symbol, grapheme.style))
}

fn row(glyphs: &[Glyph]) -> Row {
    let run =
        |run: &[Glyph]| Span::styled(String::from_iter(run.iter().map(|glyph| glyph.0)), run[0].1);
    glyphs.chunk_by(|a, b| a.1 == b.1).map(run).collect()
}

/// Breaks after a space or a wide character, or else anywhere. Only a space at a break is dropped.
fn wrap(line: &Line, width: usize) -> Vec<Row> {
    let spans = escaped(line);
    let mut rows = Vec::new();
    let mut open = Vec::<Glyph>::new();
    let mut used = 0;
    for glyph in glyphs(&spans) {
        if glyph.0 == " " && used >= width {
            rows.push(row(&std::mem::take(&mut open)));
            used = 0;
            continue;
        }
        while used + glyph.0.width() > width && !open.is_empty() {
            let may_end = |(symbol, _): &Glyph| *symbol == " " || symbol.width() > 1;
            let indent = open.iter().take_while(|(symbol, _)| *symbol == " ").count();
            let last =
                open.iter().rposition(may_end).filter(|at| !may_end(&glyph) && *at >= indent);
            let rest = open.split_off(last.map_or(open.len(), |at| at + 1));
            rows.push(row(&std::mem::replace(&mut open, rest)));
            used = open.iter().map(|(symbol, _)| symbol.width()).sum();
        }
        used += glyph.0.width();
        open.push(glyph);
    }
    if !open.is_empty() || rows.is_empty() {
        rows.push(row(&open));
    }
    rows
}

/// One row, which ends in `…` if the line is wider.
pub(crate) fn clip<'a>(line: impl Into<Line<'a>>, width: usize) -> Row {
    let spans = escaped(&line.into());
    if spans.iter().map(Span::width).sum::<usize>() <= width {
        return spans.into();
    }
    let mut used = 1;
    let fits = |glyph: &Glyph| {
        used += glyph.0.width();
        used <= width
    };
    let mut kept: Vec<_> = glyphs(&spans).take_while(fits).collect();
    kept.extend((width > 0).then(|| ("…", kept.last().map_or(Style::new(), |last| last.1))));
    row(&kept)
}

/// One row with a line at each end and `fill` between. The right one is kept whole if it can be.
pub(crate) fn spread([left, right]: [Line; 2], fill: &str, width: usize) -> Row {
    let right = clip(right, width);
    let mut row = clip(left, width - right.width());
    row.push_span(fill.repeat(width.saturating_sub(row.width() + right.width())).dim());
    row.extend(right);
    row
}

/// A line across the screen, with a title in it.
pub(crate) fn rule<'a>(title: impl Into<Line<'a>>, width: usize) -> Row {
    let mut title = clip(title, width.saturating_sub(4));
    if title.width() > 0 {
        title.spans.insert(0, "─ ".dim());
        title.push_span(" ");
    }
    spread([title, Row::default()], "─", width)
}

/// A rule with as many of these keys, and what they do, as fit.
pub(crate) fn hints(keys: &[(&str, &str)], width: usize) -> Row {
    let mut line = Line::default();
    for (key, effect) in keys {
        let separator = if line.spans.is_empty() { "" } else { " · " };
        if line.width() + separator.width() + key.width() + effect.width() + 5 <= width {
            line.extend([separator.dim(), Span::raw(*key), format!(" {effect}").dim()]);
        }
    }
    rule(line, width)
}

#[cfg(test)]
pub(crate) mod tests {
    use outrigger_viewer::format::is_unsafe;

    use super::*;

    pub(crate) fn awkward(random: &mut fastrand::Rng) -> String {
        const PIECES: &[&str] = &[
            "a",
            "word",
            " ",
            "  ",
            "漢字",
            "🦀",
            "e\u{301}",
            "\t",
            "\r",
            "\n",
            "\n\n",
            "\u{1b}[2J",
            "\u{9b}",
            "\u{202e}",
            "&#27;",
            "- ",
            "> ",
            "1. ",
            "```",
            "`",
            "**",
            "|a|b|\n|-|-|\n",
            "# ",
            "[a](b)",
            "<b>",
        ];
        (0..random.usize(..40)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
    }

    #[test]
    fn wrapped_text_fits_is_inert_and_loses_only_spaces() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (text, width) = (awkward(&mut random), random.usize(2..30));
            let rows = wrap(&Line::from(Span::raw(&text)), width);
            let clipped = clip(Span::raw(&text), width);
            for row in rows.iter().chain([&clipped]) {
                assert!(
                    row.width() <= width && !row.to_string().contains(is_unsafe),
                    "seed {seed}"
                );
            }
            let shown: String = rows.iter().map(Row::to_string).collect();
            assert_eq!(shown.replace(' ', ""), escape(&text, &['\t']).replace([' ', '\t'], ""));
        }
    }

    #[test]
    fn words_stay_whole_where_they_can() {
        let rows = wrap(&"one two three  abcdefghij 漢字漢字".into(), 7);
        let rows: Vec<_> = rows.iter().map(Row::to_string).collect();
        assert_eq!(rows, ["one two", "three  ", "abcdefg", "hij 漢", "字漢字"]);
    }
}
