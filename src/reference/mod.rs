//! Generates the lists of config keys, commands, routes and series in `docs/reference`.
//!
//! Each test fails while its page differs from the code. `make reference` rewrites the pages.

mod cli;
mod config;
mod markdown;
mod page;
mod routes;
mod schemas;
mod series;

#[test]
fn the_page_of_config_keys_matches_the_code() {
    page::check_or_update("config.md", &config::render());
}

#[test]
fn the_page_of_commands_matches_the_code() {
    page::check_or_update("cli.md", &cli::render());
}

#[test]
fn the_page_of_routes_matches_the_code() {
    page::check_or_update("routes.md", &routes::render());
}

#[test]
fn the_page_of_series_matches_the_code() {
    page::check_or_update("series.md", &series::render());
}
