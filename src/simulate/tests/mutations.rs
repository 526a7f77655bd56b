//! Whatever is done to a file, the result is a report or an error that names the file.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::testing::for_each_seed;

const EVERYTHING: &str = include_str!("everything.yaml");

fn pointers(value: &Value, path: &str, found: &mut Vec<String>) {
    found.push(path.to_owned());
    let fields = value.as_object().into_iter().flatten().map(|(key, field)| (key.replace('/', "~1"), field));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    fields.chain(items).for_each(|(step, child)| pointers(child, &format!("{path}/{step}"), found));
}

fn mangle(text: &str, rng: &mut StdRng) -> String {
    const PIECES: [&str; 16] = [
        "",
        "-",
        ".",
        "~",
        "_",
        "/",
        ":",
        "\"",
        "é",
        "\u{1b}",
        "e99",
        "99999999999999999999",
        "{",
        "]",
        "\n",
        " ",
    ];
    let start = text.floor_char_boundary(rng.random_range(0..=text.len()));
    let end = text.floor_char_boundary(start + rng.random_range(0..3));
    [&text[..start], PIECES.choose(rng).unwrap(), &text[end..]].concat()
}

fn is_accepted(text: String) -> bool {
    let outcome = try_text(text, 0, |_| Ok(()));
    outcome
        .inspect_err(|error| assert!(error.starts_with("in.yaml: ") && error.contains("line "), "{error}"))
        .is_ok()
}

#[test]
fn the_sample_fits_whole() {
    assert_eq!(try_text(EVERYTHING, 0, |_| Ok(())).unwrap().counts(), [("a", 10)]);
}

#[test]
fn no_value_of_any_field_makes_berth_panic() {
    let accepted = for_each_seed(400, |seed| {
        static DOCUMENTS: std::sync::LazyLock<Value> =
            std::sync::LazyLock::new(|| serde_saphyr::from_multiple::<Value>(EVERYTHING).unwrap().into());
        let (mut rng, mut documents, mut paths) =
            (StdRng::seed_from_u64(seed), DOCUMENTS.clone(), Vec::new());
        pointers(&documents, "", &mut paths);
        for path in paths[1..].sample(&mut rng, 3) {
            let Some(field) = documents.pointer_mut(path) else { continue };
            let odd = [
                json!(null),
                json!(-1),
                json!(0),
                json!(u64::MAX),
                json!(i64::MIN),
                json!(1e300),
                json!(true),
                json!(""),
                json!([7]),
                json!({}),
            ];
            *field = match field.as_str().filter(|_| rng.random_bool(0.7)) {
                Some(text) => mangle(text, &mut rng).into(),
                None => odd.choose(&mut rng).unwrap().clone(),
            };
        }
        is_accepted(documents.as_array().unwrap().iter().map(|document| format!("{document}\n")).collect())
    });
    assert!(accepted.len() == 1 || accepted.contains(&true) && accepted.contains(&false));
}

#[test]
fn no_slip_in_the_text_makes_berth_panic() {
    let accepted =
        for_each_seed(200, |seed| is_accepted(mangle(EVERYTHING, &mut StdRng::seed_from_u64(seed))));
    assert!(accepted.len() == 1 || accepted.contains(&true) && accepted.contains(&false));
}
