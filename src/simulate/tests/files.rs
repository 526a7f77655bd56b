use super::*;

const NODE: &str = "\
apiVersion: v1
kind: Node
metadata:
  name: a
status:
  allocatable: {cpu: '2', memory: 1Gi, pods: '9'}
";

const WEB: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: main
          resources:
            requests:
              cpu: 1500m
              memory: '1000000'
";

fn clean() -> String {
    format!("{NODE}---\n{WEB}")
}

/// The pods' names hold a hash of the template as it was spelt, so they are left out.
fn outcome(text: impl Into<Vec<u8>>) -> Result<String, String> {
    let report = try_text(text, 0, |_| Ok(()))?;
    let places: Vec<_> = report.pods.iter().map(|pod| (&pod.node, &pod.message)).collect();
    Ok(json!([places, report.utilization]).to_string())
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let (clean, crlf) = (clean(), clean().replace('\n', "\r\n"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    let as_item = |text: &str| format!("- {}\n", text.trim_end().replace('\n', "\n  "));
    let [node, web] = [NODE, WEB].map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
    let bare_node = node
        .clone()
        .with(json!({"kind": null, "apiVersion": null}))
        .to_string()
        .replace(r#""kind":null,"#, "")
        .replace(r#""apiVersion":null,"#, "");
    let variants: [(&str, Vec<u8>); 15] = [
        ("a byte order mark", format!("\u{feff}{clean}").into()),
        ("PowerShell's UTF-16", utf16(&crlf, u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(&clean, u16::to_be_bytes)),
        ("CRLF", crlf.clone().into()),
        ("comments", clean.replace("spec:\n", "spec: # why\n# and more\n").into()),
        ("empty documents", format!("---\n---\n# nothing\n---\n{clean}---\n...\n").into()),
        ("anchors", clean.replace("matchLabels: {", "matchLabels: &l {").replace("  labels: {app: web}", "  labels: {<<: *l}").into()),
        ("unquoted numbers", clean.replace('\'', "").replace("1500m", "1.5").replace("1000000", "1e6").into()),
        (
            "Helm's empty fields and repeated labels",
            format!("---\n# Source: a/b.yaml\n{}      tolerations:\n      affinity: {{}}\n      nodeSelector:\n        \n", clean.replace("  labels: {app: web}", "  labels: {app: web, app: web}")).into(),
        ),
        ("a YAML List", format!("apiVersion: v1\nitems:\n{}{}kind: List\n", as_item(NODE), as_item(WEB)).into()),
        ("a JSON List", list([node.clone(), web.clone()]).into()),
        ("JSON in UTF-16", utf16(&list([node.clone(), web.clone()]), u16::to_le_bytes)),
        ("JSON after JSON", format!("{node:#}\n{web:#}\n").into()),
        ("JSON as YAML documents", format!("{node}\n---\n{web}\n").into()),
        ("a NodeList", format!(r#"{{"kind": "NodeList", "apiVersion": "v1", "items": [{bare_node}]}} {web}"#).into()),
    ];
    let expected = outcome(clean).unwrap();
    assert!(
        expected.contains(r#"["a",""]"#)
            && expected.contains("Insufficient cpu")
            && expected.contains("[1000000]")
    );
    for (name, text) in variants {
        assert_eq!(outcome(text).as_ref(), Ok(&expected), "{name}");
    }
}

#[test]
fn unknown_kinds_are_skipped_and_counted() {
    let others = "---\n{apiVersion: v1, kind: Secret}\n".repeat(2)
        + "---\n{apiVersion: example.com/v1, kind: Job, metadata: {name: j}}\n";
    let report = try_text(clean() + &others, 0, |_| Ok(())).unwrap();
    assert_eq!(json!(report.skipped), json!({"Job (example.com/v1)": 1, "Secret (v1)": 2}));
    assert_eq!(report.pods.len(), 2);
}

#[test]
fn a_broken_file_names_the_file_the_line_and_the_cause() {
    let edited = |from: &str, to: &str| clean().replace(from, to);
    let cases = [
        (
            edited("1500m", "1,5"),
            r#"line 24: Deployment default/web: spec.template.spec.containers[0].resources.requests.cpu: "1,5" is not a quantity"#,
        ),
        (
            edited("requests", "limits").replace("1500m", "lots"),
            r#"line 22: Deployment default/web: spec.template.spec.containers[0].resources.requests.cpu: "lots" is not"#,
        ),
        (edited("1Gi", "1GB"), r#"line 6: Node a: status.allocatable.memory: "1GB" is not a quantity"#),
        (
            edited("replicas: 2", "replicas: two"),
            r#"line 13: Deployment default/web: spec.replicas: expected a whole number, found "two""#,
        ),
        (
            edited("  labels: {app: web}", "  labels: {app: 1.0}"),
            "line 18: Deployment default/web: spec.template.metadata.labels.app: invalid type",
        ),
        (
            edited("      containers:", "      priorityClassName: gold\n      containers:"),
            r#"line 20: Deployment default/web: spec.template.spec.priorityClassName: there is no class named "gold""#,
        ),
        (
            edited("  template:", "  templet:"),
            "line 16: Deployment default/web: spec.templet: is not a known field",
        ),
        (edited("  name: web", "  nome: web"), "line 10: Deployment: metadata.name: is missing"),
        (edited("kind: Deployment\n", ""), "line 8: not a Kubernetes object: kind: is missing"),
        (edited("  replicas: 2", "\treplicas: 2"), "line 13"),
        (edited("{app: web}\n  template", "*nowhere\n  template"), "line 15"),
        (clean() + "---\nNOTES: thanks\nfor installing\n", "line 2"),
        (clean() + "---\njust some words\n", "line 27"),
        (
            "{\"kind\": \"List\",\n \"items\": [\n{\"kind\": \"Node\"\n]}".to_owned(),
            "line 4: expected `,` or `}`",
        ),
        (
            "{\"kind\": \"List\",\n \"items\": [\n{\"kind\": \"Node\"}\n]}".to_owned(),
            "line 3: not a Kubernetes object: apiVersion: is missing",
        ),
    ];
    for (text, expected) in cases {
        let error = error_of(text);
        assert!(error.starts_with("in.yaml: ") && error.contains(expected), "{error}\nlacks {expected}");
    }
    assert!(error_of(b"a: 1\nb: caf\xe9").starts_with("in.yaml: line 2: the text is not valid UTF-8"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let laughs = |leaf: &str, levels: usize| {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(", "));
        format!(
            "apiVersion: example.com/v1\nkind: Other\na0: &a0 {leaf}\n{}",
            (1..=levels).map(level).collect::<String>()
        )
    };
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let cases = [
        (laughs("x", 9), "alias"),
        (laughs(&"x".repeat(1 << 20), 3), "limit of 8 MiB"),
        (format!(r#"{{"kind": "Other", "x": [{}0]}}"#, "{},".repeat(3 << 20)), "limit of 8 MiB"),
        (vec![laughs("x", 5); 100].join("---\n"), "64 MiB"),
        (format!("kind: Other\nspec: {deep}"), "nest"),
        (format!("kind: Other\nspec:\n  {}x", "- ".repeat(100_000)), "nest"),
        (format!(r#"{{"kind": "Other", "spec": {deep}}}"#), "recursion limit"),
        (
            clean().replace("replicas: 2", "replicas: 2000000000"),
            "line 13: Deployment default/web: spec.replicas: a simulation makes at most 1000000",
        ),
        (
            clean()
                .replace("replicas: 2", "replicas: 999999")
                .replace("name: main", &format!("name: {}", "x".repeat(3000))),
            "at most 2 GiB",
        ),
    ];
    for (text, expected) in cases {
        let error = error_of(text);
        assert!(error.contains(expected), "{error:.300}\nlacks {expected}");
    }
}
