//! Use and waiting work over time, as SVG.

use super::outcome::{Curves, Replay};

const LEFT: f64 = 70.0;
const WIDTH: f64 = 800.0;
const HEIGHT: f64 = 170.0;
/// From the top of one panel to the top of the next.
const PANEL: f64 = 240.0;
const TOP: f64 = 64.0;
const COLOURS: [&str; 2] = ["#0969da", "#cf222e"];

type Curve = fn(&Curves) -> &[f64];

fn escaped(text: &str) -> String {
    text.replace(char::is_control, " ").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn label(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#, escaped(text))
}

/// Round numbers from 0 up to `most`.
fn ticks(most: f64) -> impl Iterator<Item = f64> {
    let unit = 10f64.powf((most / 6.0).log10().floor());
    let step = [1.0, 2.0, 5.0]
        .map(|it| it * unit)
        .into_iter()
        .find(|step| most / step <= 6.0)
        .unwrap_or(10.0 * unit);
    (0..=6).map(move |count| (f64::from(count) * step * 1e3).round() / 1e3).filter(move |tick| *tick <= most)
}

/// Each replay with the name of its configuration.
pub(crate) fn draw(replays: &[(String, Replay)]) -> String {
    let longest = replays.iter().map(|(_, it)| it.curves.span.as_secs_f64()).fold(1.0, f64::max);
    let units = [(86_400.0, "days"), (3_600.0, "hours"), (60.0, "minutes")];
    let (seconds, unit) =
        units.into_iter().find(|(size, _)| longest >= 3.0 * size).unwrap_or((1.0, "seconds"));
    let (resource, capacity) =
        replays.first().map_or(("", 0.0), |(_, it)| (it.resource.as_str(), it.curves.capacity));
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{}" font-family="sans-serif" font-size="13">"#,
            TOP + 2.0 * PANEL - 16.0
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    for (position, ((name, _), colour)) in replays.iter().zip(COLOURS).enumerate() {
        parts.push(label(
            LEFT + WIDTH / 2.0 * position as f64,
            22.0,
            &format!(r#"fill="{colour}""#),
            &format!("━ {name}"),
        ));
    }
    let panels: [(_, _, Curve); 2] = [
        (format!("{resource} in use, of {capacity}"), capacity, |it| &it.used),
        (format!("{resource} that waiting pods ask for"), 0.0, |it| &it.waiting),
    ];
    for (panel, (title, least, values)) in panels.into_iter().enumerate() {
        let bottom = TOP + PANEL * panel as f64 + HEIGHT;
        let most =
            replays.iter().flat_map(|(_, it)| values(&it.curves)).copied().fold(least.max(1.0), f64::max);
        let (x, y) = (|time: f64| LEFT + WIDTH * time / longest, |value: f64| bottom - HEIGHT * value / most);
        parts.push(label(LEFT, bottom - HEIGHT - 12.0, r#"font-weight="bold""#, &title));
        for tick in ticks(most) {
            parts.push(format!(r##"<path d="M{LEFT} {:.1}h{WIDTH}" stroke="#d0d7de"/>"##, y(tick)));
            parts.push(label(LEFT - 8.0, y(tick) + 4.0, r#"text-anchor="end""#, &tick.to_string()));
        }
        parts.extend(ticks(longest / seconds).map(|tick| {
            label(x(tick * seconds), bottom + 18.0, r#"text-anchor="middle""#, &tick.to_string())
        }));
        for ((_, Replay { curves, .. }), colour) in replays.iter().zip(COLOURS) {
            let step = curves.span.as_secs_f64() / values(curves).len() as f64;
            let points = values(curves)
                .iter()
                .enumerate()
                .map(|(at, value)| format!("{:.1},{:.1} ", x((at as f64 + 0.5) * step), y(*value)));
            parts.push(format!(
                r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#,
                points.collect::<String>()
            ));
        }
    }
    parts.push(label(
        LEFT + WIDTH / 2.0,
        TOP + PANEL + HEIGHT + 40.0,
        r#"text-anchor="middle""#,
        &format!("{unit} since the first pod arrived"),
    ));
    parts.join("\n") + "\n</svg>\n"
}
