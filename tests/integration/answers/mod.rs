//! `explain`, `simulate` and the page, as users meet them.

mod explain;
mod page;
mod simulate;

/// Markup and terminal controls, in a field that the API server lets through and berth quotes.
const HOSTILE: &str = "<img src=x onerror=document.title='run'>\u{1b}[2J\u{9b}31m\u{7}";

fn has_controls(text: &str) -> bool {
    text.contains(|c: char| c.is_control() && c != '\n')
}
