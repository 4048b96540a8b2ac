//! Editors draw text as Markdown. This keeps untrusted text from being read as markup.

/// A code block that nothing in `text` can close.
pub(crate) fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.strip_suffix('\n').unwrap_or(text))
}

/// A paragraph of Outrigger's own, set apart from the model's text.
pub(crate) fn aside(text: &str) -> String {
    format!("\n\n> **Outrigger:** {}\n\n", text.trim().replace('\n', "\n> "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_close_its_code_block() {
        assert_eq!(fenced("sh", "ls\n"), "```sh\nls\n```");
        assert_eq!(fenced("", "a\n````\nb"), "`````\na\n````\nb\n`````");
    }
}
