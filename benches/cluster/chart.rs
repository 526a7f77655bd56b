//! CPU per pod as a bar chart in SVG.

const LEFT: f64 = 90.0;
const LONGEST_BAR: f64 = 420.0;
const TOP: usize = 44;
const ROW: usize = 46;
const SERIES: [(&str, &str); 2] = [("kube-scheduler", "#8c959f"), ("berth", "#0969da")];

/// Each row is a workload and the milliseconds of the two series.
pub fn draw(rows: &[(String, [f64; 2])]) -> String {
    let most = rows.iter().flat_map(|(_, values)| *values).fold(0.0, f64::max);
    let height = TOP + ROW * rows.len();
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        r#"<text x="12" y="24" font-weight="bold">CPU per pod, in milliseconds</text>"#.to_owned(),
    ];
    for (row, (workload, values)) in rows.iter().enumerate() {
        lines.push(format!(r#"<text x="12" y="{}">{workload}</text>"#, TOP + ROW * row + 22));
        for (series, ((name, colour), value)) in SERIES.iter().zip(values).enumerate() {
            let (y, width) = (TOP + ROW * row + 18 * series, LONGEST_BAR * value / most);
            lines.push(format!(
                r#"<rect x="{LEFT}" y="{y}" width="{width:.1}" height="16" fill="{colour}"/><text x="{:.1}" y="{}">{name} {value:.2}</text>"#,
                LEFT + width + 6.0,
                y + 13,
            ));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
