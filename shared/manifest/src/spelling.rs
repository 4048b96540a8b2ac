//! Recognising a name that is misspelled.

fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Returns whether it is the name, but for case, separators and a slip of the hand or two.
pub fn resembles(written: &str, name: &str) -> bool {
    let written = letters(written);
    let name = letters(name);
    let most = if name.len() > 8 { 2 } else { 1 };
    written.len().abs_diff(name.len()) <= most && strsim::osa_distance(&written, &name) <= most
}

/// This is stricter than [`resembles`], for names such as `read_bash` and `stop_bash` that are both
/// real.
pub fn is_misspelled(written: &str, name: &str) -> bool {
    letters(written) == letters(name) || strsim::osa_distance(written, name) == 1
}
