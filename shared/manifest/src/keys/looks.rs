//! Telling a key from a setting, by a variable's name and by the look of its value.

/// The words of a name that say that its value is a secret. A longer word may end in one of the first.
const SECRET_ENDS: [&str; 10] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "apikey",
    "accesskey",
    "privatekey",
];
const SECRET_WORDS: [&str; 10] =
    ["key", "keys", "pass", "pwd", "pat", "pin", "auth", "authorization", "cookie", "bearer"];
/// A name that ends in one of these says something about a key, at the most.
const SETTING_ENDS: [&str; 44] = [
    "address",
    "branch",
    "bucket",
    "commit",
    "count",
    "database",
    "dir",
    "directory",
    "domain",
    "email",
    "enabled",
    "endpoint",
    "env",
    "environment",
    "file",
    "format",
    "header",
    "host",
    "id",
    "lang",
    "language",
    "level",
    "limit",
    "locale",
    "method",
    "mode",
    "model",
    "name",
    "options",
    "path",
    "port",
    "profile",
    "project",
    "provider",
    "region",
    "sha",
    "size",
    "timeout",
    "type",
    "tz",
    "url",
    "user",
    "username",
    "version",
];
/// Before `key`, these make it no secret.
const PLAIN_KEYS: [&str; 7] =
    ["cache", "partition", "primary", "project", "public", "sort", "space"];
/// How the keys of well-known services begin.
const KEY_STARTS: [&str; 12] = [
    "sk-",
    "sk_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "hf_",
    "bearer ",
    "-----begin",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Look {
    Key,
    Setting,
    Unknown,
}

/// Splits a name into lower-case words, at separators and at camel-case boundaries.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut is_after_small = false;
    for letter in name.chars() {
        spaced.extend((is_after_small && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        is_after_small = letter.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn is_setting_name(name: &str) -> bool {
    words(name).last().is_some_and(|last| SETTING_ENDS.contains(&last.as_str()))
}

pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    let is_secret = |(at, word): (usize, &String)| {
        let is_plain = word == "key" && at > 0 && PLAIN_KEYS.contains(&words[at - 1].as_str());
        SECRET_ENDS.iter().any(|end| word.ends_with(end))
            || (SECRET_WORDS.contains(&word.as_str()) && !is_plain)
    };
    words.iter().enumerate().any(is_secret) && !is_setting_name(name)
}

pub fn is_path(text: &str) -> bool {
    [".", "..", "~"].contains(&text)
        || ["/", "./", "../", "~/"].iter().any(|start| text.starts_with(start))
}

fn has_random_word(text: &str) -> bool {
    let is_random = |word: &str| {
        word.len() >= 24
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(char::is_alphabetic)
    };
    !is_path(text) && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// Returns whether it starts as a key does, or holds one as a URL or a header would.
fn spells_key(text: &str) -> bool {
    let authority = text.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let has_password = authority
        .and_then(|authority| authority.rsplit_once('@'))
        .is_some_and(|parts| parts.0.contains(':'));
    let is_named = |pair: &str| {
        let pair = pair.split_once('=').or(pair.split_once(": "));
        pair.is_some_and(|(name, value)| {
            is_secret_name(name) && !is_path(value) && !value.is_empty()
        })
    };
    let lower = text.to_ascii_lowercase();
    let starts_key =
        |text: &str| KEY_STARTS.iter().any(|start| text.trim_start().starts_with(start));
    has_password
        || lower
            .split([':', '='])
            .any(|part| part.len() > "sk_SK".len() && starts_key(part) && !part.ends_with(".utf-8"))
        || text.split(['?', '&', ';']).any(is_named)
}

/// Returns whether text that has no name, such as an argument, seems to hold a secret.
pub fn holds_secret(text: &str) -> bool {
    spells_key(text) || has_random_word(text)
}

pub fn look(name: &str, value: &str) -> Look {
    let is_switch = ["", "0", "1", "true", "false", "yes", "no", "on", "off", "none"]
        .contains(&value.to_ascii_lowercase().as_str());
    // A key in Base64 can start with a slash.
    let is_file = is_path(value) && !has_random_word(&value[1..].replace('/', ""))
        || (is_path(value) && value.contains(['.', '-', '_']));
    let is_url = value.contains("://");
    if is_switch || is_file {
        return Look::Setting;
    }
    if spells_key(value) || is_secret_name(name) {
        return Look::Key;
    }
    if has_random_word(value) {
        return if is_setting_name(name) && !is_url { Look::Setting } else { Look::Key };
    }
    let is_words = value.len() <= 80
        && value.split([' ', ',']).all(|word| {
            word.len() <= 24 && word.chars().all(|c| c.is_alphabetic() || "-_/.:*".contains(c))
        });
    let is_number =
        value.len() <= 12 && value.chars().all(|c| c.is_ascii_digit() || ".-".contains(c));
    let is_plain_url = is_url && !value.contains('?');
    if is_setting_name(name) || is_words || is_number || is_plain_url {
        Look::Setting
    } else {
        Look::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_told_from_settings() {
        let keys = "KEY=hunter2 DB_PASS=plain PGPASSWORD=123456 apiKey=x X-Auth-Token=abc GITHUB_PAT=x \
            AWS_SECRET_ACCESS_KEY=/Zm9vYmFy/MDEyMzQ1Njc4OWFiY2RlZg DATABASE_URL=postgresql://app:pw@db.test/app \
            URL=https://mcp.test/sse?token=abc HOOK_URL=https://mcp.test/s/Zm9vYmFyMDEyMzQ1Njc4OWFiY2RlZg \
            DB=Server=db;Password=pw OPENAI=sk-abc";
        let settings = "MAX_TOKENS=4096 AUTH_MODE=oauth2 KEYBOARD=us AWS_REGION=us-east-1 MODEL=gpt-4o \
            TOKENIZERS_PARALLELISM=false SSH_KEY_PATH=/home/me/key GIT_AUTHOR_NAME=Ann TOKEN_LIMIT=9 \
            GOOGLE_APPLICATION_CREDENTIALS=/etc/key.json SORT_KEY=name USE_AUTH=true TZ=Europe/Oslo \
            LANG=sk_SK.UTF-8 DATABASE_URL=postgresql://app@localhost:5432/app BIND=127.0.0.1 API_VERSION=2024-10-21 \
            COMMIT=0123456789abcdef0123456789abcdef01234567";
        for (pairs, expected) in
            [(keys, Look::Key), (settings, Look::Setting), ("ACCOUNT=a1b2c3", Look::Unknown)]
        {
            for (name, value) in pairs.split(' ').filter_map(|it| it.split_once('=')) {
                assert_eq!(look(name, value), expected, "{name}");
            }
        }
        for argument in ["--api-key=abc", "Authorization:Bearer abc"] {
            assert!(holds_secret(argument), "{argument}");
        }
        for argument in
            ["-y", "@scope/files@2026.8.31", "/home/me/keys", "--key-file=/etc/k", "--max-tokens=9"]
        {
            assert!(!holds_secret(argument), "{argument}");
        }
    }
}
