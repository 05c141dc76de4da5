//! Masks credentials in text that people see: errors, URLs, headers and rejected records.
//!
//! A credential is recognised by the name before it, as in `?token=…` or `X-Api-Key: …`, or by its
//! own form, as a JWT is. Masking a masked text changes nothing.

use std::ops::Range;

/// The text that replaces a credential.
pub const MASK: &str = "***";

/// A name with a word that ends in one of these holds a credential, as `accesstoken` does.
const SECRET_ENDINGS: &str = "token secret password passwd passphrase signature credential \
    credentials authorization cookie apikey accesskey secretkey privatekey authkey sessionid jwt hmac";
/// These words mark a credential only if they match whole: `sig` does, and `design` does not.
const SECRET_WORDS: &str = "pwd sig otp";
/// These words mark a credential only in the name of a header or of a query parameter. In prose
/// they are too common.
const FIELD_WORDS: &str = "auth authentication pass session assertion ticket";
/// A name whose last word is one of these only describes a credential, as `token_type` does.
const HARMLESS_ENDINGS: &str = "exception error type method algorithm version count length ms \
    timeout expires expiry url uri endpoint";
/// A `key` is a credential unless one of these comes before it, as in `Idempotency-Key`.
const HARMLESS_KEYS: &str =
    "idempotency order ordering message partition routing cache sort primary foreign record";
/// The schemes of the `Authorization` header that are followed by one credential.
const SCHEMES: [&str; 3] = ["bearer", "basic", "token"];
/// How a JWT starts, and how the keys of some well-known providers do.
const TOKEN_PREFIXES: [&str; 9] =
    ["eyJ", "sk_live_", "sk_test_", "sk-", "xoxb-", "xoxp-", "ghp_", "github_pat_", "AKIA"];
/// What may stand between a name and its value. A URL within a URL or within JSON has `=` escaped.
/// The first entry is for JSON such as `{"name":"token","value":"…"}`.
const SEPARATORS: [&str; 7] = [",\"value\":", "=>", "=", ":", "%3D", "%3d", "\\u003d"];

/// Returns whether a header or a query parameter of this name holds a credential.
pub fn is_credential_name(name: &str) -> bool {
    is_secret(&words(name), true)
}

/// Returns the value of a header with any credential masked.
pub fn header(name: &str, value: &str) -> String {
    if is_credential_name(name) { MASK.to_owned() } else { text(value) }
}

/// Returns the text with [`MASK`] for each credential, and without the user and password of any
/// URL.
pub fn text(text: &str) -> String {
    let text = without_logins(text);
    let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
    for secret in secrets(&text) {
        masked.extend([&text[copied..secret.start], MASK]);
        copied = secret.end;
    }
    masked + &text[copied..]
}

/// Returns the credentials in a text. [`known`] can then mask them where another text quotes them
/// without a name.
pub fn credentials_in(text: &str) -> impl Iterator<Item = &str> {
    secrets(text).into_iter().map(|secret| &text[secret])
}

/// Hides each of `credentials` wherever the text quotes it, as in `no such key abc123`.
pub fn known<'a>(text: &str, credentials: impl IntoIterator<Item = &'a str>) -> String {
    // A short value such as `1` would also hide parts of the text that are no secret.
    let values = credentials.into_iter().filter_map(|value| value.split_whitespace().last());
    values
        .filter(|value| value.len() >= 6)
        .fold(text.into(), |text, value| text.replace(value, MASK))
}

/// Drops the user and password of each URL in a text. The errors of HTTP libraries quote URLs.
pub(crate) fn without_logins(text: &str) -> String {
    let host_start = |rest: &str| {
        let authority = rest.split(|c: char| "/?#\"".contains(c) || c.is_whitespace()).next();
        authority.and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1)
    };
    // Some JSON writers escape each slash.
    ["://", ":\\/\\/"].into_iter().fold(text.to_owned(), |text, mark| {
        let parts = text.split(mark).enumerate();
        let parts =
            parts.map(|(index, part)| &part[if index == 0 { 0 } else { host_start(part) }..]);
        Vec::from_iter(parts).join(mark)
    })
}

/// Returns the positions of the credentials in a text, in order.
pub(crate) fn secrets(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(start) = text[from..].find(is_name_char).map(|offset| from + offset) {
        let name = start..end_of(text, start, |c| !is_name_char(c));
        let secret = named_value(text, &name).or_else(|| bare_token(text, &name));
        from = secret.as_ref().map_or(name.end, |secret| secret.end);
        found.extend(secret);
    }
    found
}

/// Returns the position of the value after a name, if the name is that of a credential.
fn named_value(text: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let after_name = text[name.end..].trim_start_matches("%5D");
    let after_quote = after_name.trim_start_matches(['"', '\'', ']']).trim_start_matches("\\\"");
    let rest = after_quote.trim_start_matches(' ');
    let separator = SEPARATORS.into_iter().find(|separator| rest.starts_with(separator))?;
    let after = &rest[separator.len()..];
    let (before, mut name_text) = (&text[..name.start], &text[name.clone()]);
    // The digits of an escape, as in `%3Ftoken` and `\u0026token`, are no part of the name.
    let escape = match before.chars().next_back() {
        Some('%') => 2,
        Some('\\') if name_text.starts_with("u00") => 5,
        _ => 0,
    };
    name_text = name_text.get(escape..)?;
    let is_query = separator != ":" && (escape > 0 || before.ends_with(['?', '&', ';', '#']));
    let (words, is_quoted) = (words(name_text), after_quote.len() < after_name.len());
    let is_field =
        is_query || name_text.get(..2).is_some_and(|start| start.eq_ignore_ascii_case("x-"));
    // Neither a path in Rust, nor a comparison, nor the port in `token-service:8080` is a value.
    let is_port = separator == ":" && before.ends_with("//");
    // The query parameter `code` is how OAuth passes an authorization code.
    let is_oauth_code = is_query && words == ["code"];
    if after.starts_with([':', '=']) || is_port || !(is_oauth_code || is_secret(&words, is_field)) {
        return None;
    }
    let value = if is_query { after } else { after.trim_start_matches(' ') };
    let value = value.strip_prefix('[').unwrap_or(value);
    let start = text.len() - value.len();
    if let Some(quote) = ["\"", "'", "\\\""].into_iter().find(|quote| value.starts_with(quote)) {
        let start = start + quote.len();
        let end = closing_quote(text, start, quote, after.trim_start().starts_with('['));
        return Some(start..end).filter(|value| !is_query && !value.is_empty());
    }
    let last = words.last()?.as_str();
    let end = match last {
        "authorization" | "cookie" if !is_query => {
            end_of(text, start, |c| "\r\n\"'\\]}".contains(c))
        }
        _ => match token_end(text, start) {
            end if is_scheme(&text[start..end]) && text[end..].starts_with(' ') => {
                token_end(text, end + 1)
            }
            end => end,
        },
    };
    let value = &text[start..end];
    // In `invalid token: expired`, the word after the colon is the cause and not a token.
    let is_prose = separator == ":"
        && !is_quoted
        && matches!(&words[..], [word] if word == "token" || word == "signature")
        && !looks_random(value.rsplit(' ').next()?);
    let is_empty = matches!(value, "" | "null" | "true" | "false");
    (!is_prose && !is_empty).then_some(start..end)
}

/// Returns the position of a credential that is recognised by its own form, as a JWT is, or by a
/// scheme such as `Bearer` before it.
fn bare_token(text: &str, word: &Range<usize>) -> Option<Range<usize>> {
    let word_text = &text[word.clone()];
    // The minimum length keeps ordinary words with such a prefix, like `sk-1`, from being masked.
    if word_text.len() >= 20 && TOKEN_PREFIXES.iter().any(|prefix| word_text.starts_with(prefix)) {
        return Some(word.clone()).filter(|_| looks_random(word_text));
    }
    if !is_scheme(word_text) || !text[word.end..].starts_with(' ') {
        return None;
    }
    let token = word.end + 1..token_end(text, word.end + 1);
    looks_random(&text[token.clone()]).then_some(token)
}

/// Finds the end of a quoted value. All the values of a list, as in `["a","b"]`, count as one.
fn closing_quote(text: &str, start: usize, quote: &str, is_list: bool) -> usize {
    let mut at = start;
    while let Some(next) = text[at..].chars().next() {
        if let Some(rest) = text[at..].strip_prefix(quote) {
            let more =
                rest.strip_prefix(',').and_then(|rest| rest.trim_start().strip_prefix(quote));
            match more.filter(|_| is_list) {
                Some(more) => at = text.len() - more.len(),
                None => break,
            }
        } else {
            let is_escape = next == '\\' && text[at + 1..].starts_with(['\\', '"', '\'']);
            at += if is_escape { 2 } else { next.len_utf8() };
        }
    }
    at
}

/// Finds the end of an unquoted value. An escaped `/` or `=` belongs to the value, as both occur in
/// base64.
fn token_end(text: &str, start: usize) -> usize {
    let mut rest = text[start..].char_indices().map(|(offset, c)| (start + offset, c));
    let end = rest.find(|(at, c)| match c {
        '\\' => !["\\/", "\\u003d"].iter().any(|escape| text[*at..].starts_with(escape)),
        _ => c.is_whitespace() || "&\"'<>,;)]{}".contains(*c),
    });
    end.map_or(text.len(), |(at, _)| at)
}

fn end_of(text: &str, start: usize, is_end: impl Fn(char) -> bool) -> usize {
    text[start..].find(is_end).map_or(text.len(), |offset| start + offset)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

fn is_scheme(word: &str) -> bool {
    SCHEMES.iter().any(|scheme| scheme.eq_ignore_ascii_case(word))
}

/// Returns whether a word looks generated: it has a digit, or a capital after a small letter.
fn looks_random(word: &str) -> bool {
    let has_inner_capital =
        |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    word.len() >= 6
        && (word.contains(|c: char| c.is_ascii_digit())
            || word.as_bytes().windows(2).any(has_inner_capital))
}

/// Splits a name into lower-case words: `X-Api-Key` and `xApiKey2` both give `x`, `api` and `key`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for c in name.chars() {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Returns whether a name of these words is that of a credential. `is_field` is true for the name
/// of a header or of a query parameter.
fn is_secret(words: &[String], is_field: bool) -> bool {
    let has = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let is_secret_word = |word: &String| {
        SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending))
            || has(SECRET_WORDS, word)
            || (is_field && has(FIELD_WORDS, word))
    };
    match words {
        [.., last] if has(HARMLESS_ENDINGS, last) => false,
        [only] if only == "key" => is_field,
        [.., kind, last] if last == "key" => !has(HARMLESS_KEYS, kind),
        _ if is_field => words.iter().any(is_secret_word),
        _ => words.last().is_some_and(is_secret_word),
    }
}

#[cfg(test)]
mod tests;
