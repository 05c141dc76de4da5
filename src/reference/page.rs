//! Checks or rewrites the generated part of a page in `docs/reference`, which lies between two
//! markers.

use std::{env, fs};

const START: &str = "<!-- Generated from the code by `make reference`. \
                     Edit the code, not the text up to the end marker. -->";
const END: &str = "<!-- End of the generated text. -->";

/// Panics unless the generated part of the page consists of these paragraphs. With
/// `WEIR_UPDATE_REFERENCE` set, it writes them into the page instead.
pub fn check_or_update(name: &str, paragraphs: &[String]) {
    // Cargo runs tests in the root of the package.
    let path = format!("docs/reference/{name}");
    let page = fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once(START).expect("the page has the start marker");
    let (_, after) = rest.split_once(END).expect("the page has the end marker");
    let paragraphs = paragraphs.iter().map(String::as_str).filter(|text| !text.is_empty());
    let generated = Vec::from_iter(paragraphs).join("\n\n");
    let expected = format!("{before}{START}\n\n{generated}\n\n{END}{after}");

    if env::var_os("WEIR_UPDATE_REFERENCE").is_some() {
        fs::write(&path, expected).unwrap();
    } else {
        let difference = page.lines().zip(expected.lines()).find(|(is, should)| is != should);
        assert!(page == expected, "{path} is out of date; run `make reference`: {difference:#?}");
    }
}
