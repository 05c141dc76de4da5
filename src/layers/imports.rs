//! Finds the modules of a crate, and every path that each of them names outside test code.

use std::collections::BTreeMap;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the crate's root, such as `["domain", "fleet"]`.
pub type ModulePath = Vec<String>;

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
    pub imports: Vec<Import>,
}

#[derive(Default)]
pub struct Module {
    /// The file's path under `src`.
    pub file: String,
    /// Each path as it is written, with `use` trees expanded. A lone identifier counts as a path.
    pub paths: Vec<Vec<String>>,
}

/// A path that starts with `crate` or `super`.
pub struct Import {
    pub file: String,
    pub from: ModulePath,
    /// The innermost module that the path names. A re-export is not followed.
    pub to: ModulePath,
}

/// Returns the text of a file under `src`, or `None` if there is no such file.
type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Crate {
    pub fn parse(read: ReadFile) -> Self {
        let mut parsed = Self::default();
        parsed.add_file(&[], &["lib.rs".into()], read);
        let imports = parsed.modules.iter().flat_map(|(from, module)| {
            let targets = module.paths.iter().filter_map(|path| parsed.resolve(from, path));
            targets.map(|to| Import { file: module.file.clone(), from: from.clone(), to })
        });
        parsed.imports = imports.collect();
        parsed
    }

    /// Adds a module from the first of the `candidates` that exists.
    fn add_file(&mut self, module: &[String], candidates: &[String], read: ReadFile) {
        let found = candidates.iter().find_map(|file| Some((file, read(file)?)));
        let (file, text) = found.unwrap_or_else(|| panic!("none of {candidates:?} exists"));
        let tokens = text.parse().unwrap_or_else(|error| panic!("{file} is not Rust: {error}"));
        self.modules.entry(module.to_vec()).or_default().file = file.clone();
        self.add_tokens(module, tokens, read);
    }

    /// Works on tokens and not on a syntax tree, so that it also sees the paths inside macros.
    fn add_tokens(&mut self, module: &[String], tokens: TokenStream, read: ReadFile) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, after_first @ ..] = rest {
            rest = match rest {
                [hash, TokenTree::Group(attribute), after @ ..] if is(hash, "#") => {
                    let text = attribute.stream().to_string().replace(' ', "");
                    if text == "cfg(test)" || text.starts_with("cfg(all(test,") {
                        skip_item(after)
                    } else {
                        self.add_paths(module, paths_in_serde_attribute(&text));
                        self.add_tokens(module, attribute.stream(), read);
                        after
                    }
                }
                // The `super` in `pub(super)` is no import.
                [_, TokenTree::Group(scope), after @ ..]
                    if is(first, "pub") && is_visibility(scope) =>
                {
                    after
                }
                [_, TokenTree::Ident(name), body, after @ ..] if is(first, "mod") => {
                    let child = [module, &[name.to_string()]].concat();
                    if let TokenTree::Group(body) = body {
                        let file = self.modules[module].file.clone();
                        self.modules.entry(child.clone()).or_default().file = file;
                        self.add_tokens(&child, body.stream(), read);
                    } else {
                        let stem = child.join("/");
                        self.add_file(
                            &child,
                            &[format!("{stem}.rs"), format!("{stem}/mod.rs")],
                            read,
                        );
                    }
                    after
                }
                [TokenTree::Ident(_), ..] => {
                    let mut paths = Vec::new();
                    let after = read_path(Vec::new(), rest, &mut paths);
                    self.add_paths(module, paths);
                    after
                }
                [TokenTree::Group(group), ..] => {
                    self.add_tokens(module, group.stream(), read);
                    after_first
                }
                _ => after_first,
            };
        }
    }

    fn add_paths(&mut self, module: &[String], paths: Vec<Vec<String>>) {
        self.modules.entry(module.to_vec()).or_default().paths.extend(paths);
    }

    /// Returns the innermost module that `path` names when it is written in the module `from`. It
    /// returns `None` unless the path starts with `crate` or `super`.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        let mut absolute = match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            "super" => [&from[..from.len().checked_sub(supers)?], &path[supers..]].concat(),
            _ => return None,
        };
        while !self.modules.contains_key(&absolute) {
            absolute.pop();
        }
        Some(absolute)
    }
}

/// Returns whether the token is the identifier or the punctuation mark `text`.
fn is(token: &TokenTree, text: &str) -> bool {
    match token {
        TokenTree::Ident(ident) => ident == text,
        TokenTree::Punct(punct) => text.chars().eq([punct.as_char()]),
        _ => false,
    }
}

/// Tells `pub(super)` and `pub(in crate::a)` from a field of a tuple type, as in `pub (A, B)`.
fn is_visibility(scope: &proc_macro2::Group) -> bool {
    let text = scope.stream().to_string();
    ["crate", "super", "self"].contains(&text.as_str()) || text.starts_with("in ")
}

/// Reads a path such as `a::b`, or a tree such as `a::{b, c::d}`, into `paths`. Returns the tokens
/// that follow it.
fn read_path<'a>(
    mut prefix: Vec<String>,
    tokens: &'a [TokenTree],
    paths: &mut Vec<Vec<String>>,
) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Ident(name), colon, second_colon, rest @ ..]
            if is(colon, ":") && is(second_colon, ":") =>
        {
            prefix.push(name.to_string());
            read_path(prefix, rest, paths)
        }
        [TokenTree::Ident(name), rest @ ..] => {
            prefix.push(name.to_string());
            paths.push(prefix);
            rest
        }
        [TokenTree::Group(branches), rest @ ..] => {
            let branches: Vec<_> = branches.stream().into_iter().collect();
            for branch in branches.split(|token| is(token, ",")).filter(|it| !it.is_empty()) {
                read_path(prefix.clone(), branch, paths);
            }
            rest
        }
        _ => {
            paths.push(prefix);
            tokens
        }
    }
}

/// Serde names functions in strings, as in `#[serde(with = "crate::events::text")]`.
fn paths_in_serde_attribute(attribute: &str) -> Vec<Vec<String>> {
    let strings =
        attribute.split('"').skip(1).step_by(2).filter(|_| attribute.starts_with("serde("));
    let paths = strings.filter(|text| text.contains("::"));
    paths.map(|path| path.split("::").map(String::from).collect()).collect()
}

/// Returns the tokens after the next item, statement or field. An item ends with a semicolon or
/// with its braces, and a field ends with a comma.
fn skip_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let mut open_angles = 0;
    let end = tokens.iter().position(|token| {
        // The `>` of an arrow closes nothing.
        open_angles = (open_angles + i32::from(is(token, "<")) - i32::from(is(token, ">"))).max(0);
        is(token, ";")
            || (is(token, ",") && open_angles == 0)
            || matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
    });
    end.map_or(&[], |end| &tokens[end + 1..])
}
