//! Puts a key in place of its placeholder, in one authentication header.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};

/// It has no `Debug`, since it holds a key.
pub(super) struct Substitution {
    pub(super) placeholder: String,
    pub(super) key: String,
}

impl Substitution {
    /// Returns whether the key went in. A header that is repeated gets none.
    pub(super) fn apply(&self, name: &HeaderName, headers: &mut HeaderMap) -> bool {
        let mut values = headers.get_all(name).iter();
        let (Some(only), None) = (values.next(), values.next()) else { return false };
        let replaced = only.to_str().ok().and_then(|value| self.replace(value));
        let Some(Ok(mut value)) = replaced.map(HeaderValue::try_from) else { return false };
        value.set_sensitive(true);
        headers.insert(name, value);
        true
    }

    /// The placeholder must be the whole token. As a part of one, the key would make a malformed
    /// value, which is what servers quote in their errors.
    fn replace(&self, value: &str) -> Option<String> {
        let Self { placeholder, key } = self;
        if value == placeholder {
            return Some(key.clone());
        }
        let (scheme, token) = value.split_once(' ')?;
        if !scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return None;
        }
        if token == placeholder {
            return Some(format!("{scheme} {key}"));
        }
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let login = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
        let login = match login.split_once(':')? {
            (user, password) if password == placeholder => format!("{user}:{key}"),
            (user, password) if user == placeholder => format!("{key}:{password}"),
            _ => return None,
        };
        Some(format!("{scheme} {}", BASE64_STANDARD.encode(login)))
    }
}

#[cfg(test)]
mod tests {
    use http::header::AUTHORIZATION;
    use proptest::prelude::*;

    use super::*;

    const PLACEHOLDER: &str = "stand-in";

    fn basic(login: &str) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(login))
    }

    /// The values that take a key, with `token` in its place.
    fn forms(token: &str) -> [String; 6] {
        [
            token.into(),
            format!("Bearer {token}"),
            format!("token {token}"),
            basic(&format!("me:{token}")),
            basic(&format!(":{token}")),
            basic(&format!("{token}:x-oauth-basic")),
        ]
    }

    /// Values that have the placeholder as a part of something else, or lack it.
    fn near_miss() -> impl Strategy<Value = String> {
        prop_oneof![
            "(Bearer )?[!-~]{1,3}stand-in",
            "(Bearer )?stand-in[ -~]{1,3}".prop_filter("a scheme", |it| !it.ends_with(' ')),
            "(Bearer [a-z]{1,3}|[a-z]{1,3}[=,\"]) stand-in",
            "me:[a-z:]{1,3}stand-in|stand-in[a-z]{1,3}:x|stand-in".prop_map(|it| basic(&it)),
            Just(basic("me:stand-in").replace("Basic", "Bearer")),
            "[ -~]{0,7}",
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_key_replaces_only_a_whole_token_of_its_one_header(
            key in "[!-~]{1,40}",
            written in prop::collection::vec(
                (
                    prop::sample::select(vec!["authorization", "cookie", "x-api-key"]),
                    prop_oneof![(0..6usize).prop_map(Ok), near_miss().prop_map(Err)],
                ),
                0..4,
            ),
        ) {
            let is_single = written.iter().filter(|(name, _)| *name == "authorization").count() == 1;
            let mut headers = HeaderMap::new();
            let mut expected = HeaderMap::new();
            for (name, form) in written {
                let value = |token| form.clone().map_or_else(|miss| miss, |at| forms(token)[at].clone());
                let token = if is_single && name == "authorization" { &key } else { PLACEHOLDER };
                headers.append(name, value(PLACEHOLDER).parse().unwrap());
                expected.append(name, value(token).parse().unwrap());
            }
            let is_changed = headers != expected;
            let substitution = Substitution { placeholder: PLACEHOLDER.into(), key };
            prop_assert_eq!(substitution.apply(&AUTHORIZATION, &mut headers), is_changed);
            prop_assert_eq!(headers, expected);
        }
    }
}
