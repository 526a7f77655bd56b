use serde_json::{Value, json};

use super::*;
use crate::testing::{config, config_of};

const HEAD: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, &Registry::default())
}

fn error(text: &str) -> String {
    parse(text).err().expect("the configuration was accepted")
}

/// One line of `check-config`'s output.
fn stage(plugins: Value, label: &str) -> String {
    let printed = parse(&config(json!({"plugins": plugins}))).unwrap().to_string();
    printed.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap_or_default().trim().to_owned()
}

#[test]
fn an_empty_file_gives_kube_schedulers_defaults_and_the_plugins_that_act_when_asked() {
    let config = parse(HEAD).unwrap();
    assert_eq!(
        config.to_string(),
        "profile default-scheduler
  preEnqueue SchedulingGates, DynamicResources
  queueSort  Coscheduling
  preFilter  NodeAffinity, VolumeRestrictions, NodeVolumeLimits, VolumeBinding, VolumeZone, DynamicResources, \
Coscheduling, PodSpread, Open-Local
  filter     NodeUnschedulable, NodeName, TaintToleration, NodeAffinity, NodePorts, NodeResourcesFit, \
VolumeRestrictions, NodeVolumeLimits, VolumeBinding, VolumeZone, PodTopologySpread, InterPodAffinity, \
DynamicResources, NodeDeclaredFeatures, PodSpread, Open-Local
  postFilter VolumeBinding, DynamicResources, DefaultPreemption, Open-Local
  score      TaintToleration (weight 3), NodeAffinity (weight 2), NodeResourcesFit (weight 1), \
PodTopologySpread (weight 2), InterPodAffinity (weight 2), NodeResourcesBalancedAllocation (weight 1), \
ImageLocality (weight 1), Open-Local (weight 1)
  reserve    VolumeBinding, DynamicResources, Open-Local
  permit     Coscheduling
  preBind    Open-Local, VolumeBinding, DynamicResources
  bind       DefaultBinder
  postBind   PodSpread
"
    );
    assert_eq!((config.rate_limit, config.backoff.max), (None, Duration::from_secs(10)));
}

#[test]
fn the_shipped_files_load_without_a_warning() {
    for text in [BUILT_IN, include_str!("../../config/gpu-packing.yaml")] {
        let config = parse(text).unwrap();
        assert_eq!((config.profiles[0].name.as_str(), config.warnings), ("berth", vec![]));
    }
}

#[test]
fn an_enabled_default_keeps_its_place_and_a_missing_weight_is_one() {
    let plugins = json!({
        "multiPoint": {"enabled": [{"name": "ImageLocality", "weight": 7}, {"name": "TaintToleration"}]},
        "score": {"disabled": [{"name": "NodeAffinity"}, {"name": "PodTopologySpread"}, {"name": "InterPodAffinity"}]},
    });
    assert_eq!(
        stage(plugins, "score"),
        "TaintToleration (weight 1), NodeResourcesFit (weight 1), NodeResourcesBalancedAllocation (weight 1), \
         ImageLocality (weight 7), Open-Local (weight 1)"
    );
}

#[test]
fn a_stage_runs_its_overrides_then_the_inherited_then_its_own() {
    let enabled =
        ["PrioritySort", "DefaultBinder", "NodeName", "NodePorts"].map(|name| json!({"name": name}));
    let plugins = json!({
        "multiPoint": {"disabled": [{"name": "*"}], "enabled": enabled},
        "filter": {"enabled": [{"name": "TaintToleration"}, {"name": "NodePorts"}]},
    });
    assert_eq!(stage(plugins, "filter"), "NodePorts, NodeName, TaintToleration");
}

#[test]
fn a_score_weight_beats_the_multi_point_one_and_a_star_hides_the_rest() {
    let plugins = json!({
        "multiPoint": {"enabled": [{"name": "NodeAffinity", "weight": 5}]},
        "score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeAffinity", "weight": 9}]},
    });
    assert_eq!(stage(plugins, "score"), "NodeAffinity (weight 9)");
}

#[test]
fn a_wrong_name_gives_the_field_the_line_and_the_nearest_name() {
    let profile = "profiles:\n- schedulerName: a\n";
    let fit = format!("{profile}  pluginConfig:\n  - name: NodeResourcesFit\n    args:\n");
    for (body, line, field, nearest) in [
        ("profile: []".to_owned(), 3, "profile", "profiles"),
        ("clientConnection:\n  QPS: 5".to_owned(), 4, "clientConnection.QPS", "qps"),
        (
            format!("{profile}  plugins:\n    multipoint: {{}}"),
            6,
            "profiles[0].plugins.multipoint",
            "multiPoint",
        ),
        (
            format!("{profile}  plugins:\n    score:\n      enabled:\n      - name: NodeResourceFit"),
            8,
            "profiles[0].plugins.score.enabled[0].name",
            "NodeResourcesFit",
        ),
        (
            format!("{fit}      scoringStratgy: {{}}"),
            8,
            "profiles[0].pluginConfig[0].args.scoringStratgy",
            "scoringStrategy",
        ),
        (
            format!("{fit}      scoringStrategy:\n        type: MostAlocated"),
            9,
            "profiles[0].pluginConfig[0].args.scoringStrategy.type",
            "MostAllocated",
        ),
    ] {
        let error = error(&format!("{HEAD}{body}"));
        assert!(error.starts_with(&format!("line {line}: {field}: unknown ")), "{error}");
        assert!(error.ends_with(&format!("the nearest valid name is {nearest:?}")), "{error}");
    }
}

#[test]
fn a_wrong_value_gives_the_field_and_the_rule() {
    let args = |name: &str, args: Value| config(json!({"pluginConfig": [{"name": name, "args": args}]}));
    let strategy = |strategy: Value| args("NodeResourcesFit", json!({"scoringStrategy": strategy}));
    let spread = json!({"maxSkew": 1, "topologyKey": "k", "whenUnsatisfiable": "ScheduleAnyway"});
    let term = json!({"preference": {"matchExpressions": [{"key": "k", "operator": "Gt", "values": ["x"]}]}});
    for (text, expected) in [
        (config_of(json!({"kind": "Pod"})), r#"kind: expected "KubeSchedulerConfiguration", found "Pod""#),
        (config_of(json!({"extenders": [{}]})), r#"extenders[0].urlPrefix: "" is not an http"#),
        (config_of(json!({"parallelism": "16"})), r#"parallelism: expected a whole number, found "16""#),
        (config_of(json!({"percentageOfNodesToScore": 101})), "101 is not between 0 and 100"),
        (config_of(json!({"podInitialBackoffSeconds": 11})), "podMaxBackoffSeconds: 10 is not between 11"),
        (config_of(json!({"profiles": [{}, {}]})), "profiles[0].schedulerName: is missing"),
        (
            config_of(json!({"profiles": [{"schedulerName": "a"}, {"schedulerName": "a"}]})),
            "an earlier profile",
        ),
        (
            config(json!({"plugins": {"bind": {"disabled": [{"name": "*"}]}}})),
            "plugins.bind: needs at least one",
        ),
        (
            config(json!({"plugins": {"queueSort": {"disabled": [{"name": "*"}]}}})),
            "needs exactly one plugin",
        ),
        (
            config(json!({"plugins": {"score": {"enabled": [{"name": "NodePorts"}]}}})),
            "does not run at this stage",
        ),
        (strategy(json!({"resources": [{"name": "cpu", "weight": 101}]})), "resources[0].weight: 101 is not"),
        (strategy(json!({"type": "RequestedToCapacityRatio"})), "shape: needs at least one point"),
        (args("NodeResourcesFit", json!({"kind": "NodeAffinityArgs"})), r#"expected "NodeResourcesFitArgs""#),
        (args("NodePorts", json!({"strict": true})), r#"unknown field "strict"; none is allowed here"#),
        (args("PodTopologySpread", json!({"defaultConstraints": [spread]})), "needs `defaultingType: List`"),
        (args("InterPodAffinity", json!({"hardPodAffinityWeight": -1})), "-1 is not between 0 and 100"),
        (
            args(
                "NodeAffinity",
                json!({"addedAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}),
            ),
            r#"the values for key "k" do not suit its operator"#,
        ),
        (String::new(), "found 0 documents"),
        (format!("{HEAD}profiles: [\n"), "line 3"),
        (format!("{HEAD}kind: again"), "duplicate"),
    ] {
        let error = error(&text);
        assert!(error.contains(expected), "{text} gave {error}");
    }
}

#[test]
fn a_file_for_kube_scheduler_loads_with_warnings_for_what_has_no_effect() {
    let text = format!(
        "{HEAD}leaderElection: {{leaderElect: true, leaseDuration: 15s}}
profiles:
- plugins:
    preScore: {{enabled: [{{name: InterPodAffinity}}]}}
    score: {{disabled: [{{name: SelectorSpread}}], enabled: null}}
  pluginConfig:
  - name: DynamicResources
    args: {{filterTimeout: 10s}}"
    );
    let warnings = parse(&text).unwrap().warnings;
    let lines: Vec<_> = warnings.iter().map(|warning| warning.split(':').next().unwrap()).collect();
    assert_eq!(lines, ["line 7"], "{warnings:?}");
}

#[test]
fn files_as_people_save_them_read_alike() {
    let plain = format!("{HEAD}profiles:\n- schedulerName: caf\u{e9}\n");
    let utf16 =
        |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(to_bytes).collect();
    let variants: [Vec<u8>; 5] = [
        format!("\u{feff}{plain}").into(),
        plain.replace('\n', "\r\n").into(),
        format!("---\n# Source: chart\n---\n{plain}---\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for bytes in variants {
        let config = parse(&document::decode_text(&bytes).unwrap()).unwrap();
        assert_eq!(config.profiles[0].name.as_str(), "caf\u{e9}");
    }
    assert!(document::decode_text(b"a: 1\nb: caf\xe9").unwrap_err().starts_with("line 2: "));
}

#[test]
fn protobuf_is_preferred_unless_the_content_types_leave_it_out() {
    let prefers = |connection: &str| {
        let file = format!("apiVersion: {API_VERSION}\nkind: {KIND}\nclientConnection: {{{connection}}}");
        let config = Config::parse(&file, &Registry::default()).unwrap();
        (config.prefers_protobuf, config.sends_protobuf)
    };
    assert_eq!(prefers(""), (true, true));
    assert_eq!(prefers("contentType: application/json"), (false, false));
    assert_eq!(
        prefers("contentType: application/json, acceptContentTypes: application/vnd.kubernetes.protobuf"),
        (true, false)
    );
    assert_eq!(
        prefers("contentType: application/vnd.kubernetes.protobuf, acceptContentTypes: application/json"),
        (false, false)
    );
}

#[test]
fn only_a_default_scheduler_profile_takes_kube_schedulers_lease() {
    for (names, lease) in [
        (json!([]), "kube-scheduler"),
        (json!([{"schedulerName": "berth"}]), "berth"),
        (json!([{"schedulerName": "gpu"}]), "berth"),
        (json!([{"schedulerName": "berth"}, {"schedulerName": "default-scheduler"}]), "kube-scheduler"),
    ] {
        let config = parse(&config_of(json!({"profiles": names}))).unwrap();
        assert_eq!(
            (config.lease_warning(), config.election.unwrap().name.as_str()),
            (None, lease),
            "{names}"
        );
    }
}

#[test]
fn a_file_that_knows_nothing_of_berths_plugins_still_loads() {
    let named = |name: &str| json!([{"name": name}]);
    assert_eq!(stage(json!({"queueSort": {"enabled": named("PrioritySort")}}), "queueSort"), "PrioritySort");
    assert_eq!(
        stage(json!({"multiPoint": {"disabled": named("VolumeBinding")}}), "reserve"),
        "DynamicResources"
    );
    assert_eq!(
        stage(json!({"filter": {"disabled": named("*")}}), "reserve"),
        "VolumeBinding, DynamicResources"
    );
    let without =
        json!({"schedulerName": "b", "plugins": {"multiPoint": {"disabled": named("Coscheduling")}}});
    parse(&config_of(json!({"profiles": [{"schedulerName": "a"}, without]}))).unwrap();
}
