//! CEL, as kube-scheduler evaluates it.

use std::sync::Arc;

use super::super::cel::Expression;
use super::super::device::{Facts, WireDevice};
use super::*;
use crate::Symbol;

fn facts(device: Value) -> Arc<Facts> {
    serde_json::from_value::<WireDevice>(device).unwrap().compile(&Symbol::new("d"), None, None).facts
}

fn verdict(expression: &str) -> Result<bool, String> {
    let device = facts(json!({
        "attributes": {
            "model": {"string": "NVIDIA H100"}, "cores": {"int": 132}, "mig": {"bool": true}, "cuda": {"version": "9.0.0"},
            "other.io/root": {"string": "pci0"}, "links": {"ints": [1]},
        },
        "capacity": {"memory": {"value": "80Gi"}},
    }));
    Expression::new(expression).verdict(&device).0.map_err(|error| error.to_string())
}

#[test]
fn these_all_hold() {
    for expression in [
        "quantity('1Gi') == quantity('1024Mi')",
        "semver('9.0.0').isLessThan(semver('10.0.0'))",
        "device.attributes['no.such'].x == 1 || true",
        "!(device.attributes['no.such'].x == 1 && false)",
        "device.driver == 'd' && !device.allowMultipleAllocations",
        "device.attributes['d'].mig && device.attributes['other.io'].root == 'pci0' && device.attributes.d['cores'] == 132",
        "!('no.such' in device.attributes) && 'd' in device.attributes && size(device.attributes) == 2",
        "size(device.capacity['no.such']) == 0 && device.capacity['no.such'] == {} && {} == device.capacity['no.such']",
        "'model' in device.attributes['d'] && !has(device.attributes['d'].root) && has(device.capacity['d'].memory)",
        "device.attributes['d'].cores != 'x' && !(device.attributes['d'].cores == 'x') && device.attributes['d'].cores > 131.5",
        "device.attributes['d'].?absent.orValue(3) == 3 && device.attributes['d'][?'cores'].hasValue()",
        "device.attributes['d'].?cores.optMap(c, c + 1).value() == 133",
        "cel.bind(a, device.attributes['d'], a.mig && a.model.lowerAscii().split(' ')[1] == 'h100')",
        "device.attributes.exists(domain, domain == 'other.io') && device.capacity['d'].all(name, size, name == 'memory' && sign(size) == 1)",
        "device.attributes['d'].model.matches('^NVIDIA [AH]') && device.attributes['d'].model.find('[0-9]+') == '100'",
        "'a1b22c3'.findAll('[0-9]+', 2) == ['1', '22'] && matches('x', 'x')",
        "device.capacity['d'].memory.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
        "sign(quantity('-1')) == -1 && !quantity('1500m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5 && !isQuantity('1GB')",
        "device.attributes['d'].cuda.major() == 9 && device.attributes['d'].cuda == semver('v09', true) && !isSemver('v1.2') && isSemver('v1.2', true)",
        "semver('1.0.0-rc.1').compareTo(semver('1.0.0+build')) == -1 && semver('1.0.0+a') == semver('1.0.0+b')",
        "[3, 1, 2].min() == 1 && [3, 1, 2].max() == 3 && [1, 2].sum() == 3 && [1, 2].isSorted() && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(7) == -1",
        "sets.contains([1, 2], [2]) && [1, 2, 3].filter(x, x > 1).map(x, x * 2) == [4, 6] && [1, 2].exists_one(x, x == 2)",
        "[1, 2].transformMap(i, v, v * 2) == {0: 2, 1: 4} && [0, 1].exists(x, 1 / x == 1)",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3') && type(device.attributes['d'].cores) == int",
    ] {
        assert_eq!(verdict(expression), Ok(true), "{expression}");
    }
}

#[test]
fn errors_name_their_cause() {
    for (expression, error) in [
        ("device.attributes['no.such'].x == 1", "CEL runtime error: no such key: x"),
        ("device.attributes['d'].cuda == '9.0.0'", "CEL runtime error: no such overload"),
        ("device.attributes['d'].cores", "could not be converted to bool"),
        ("device.attributes['d'].links == 1", "does not support the type of the attribute links"),
        ("quantity('lots') == quantity('1')", "\"lots\" is not a quantity"),
        ("url('https://a').getHost() == 'a'", "no function or variable named url"),
        ("'a'.matches('(')", "cannot use the regular expression"),
        ("device.driver ==", "CEL compile error"),
    ] {
        assert!(
            verdict(expression).is_err_and(|it| it.contains(error)),
            "{expression}: {:?}",
            verdict(expression)
        );
    }
}

#[test]
fn no_expression_takes_unbounded_time_memory_or_stack() {
    let nested = |wrap: fn(String) -> String, core: &str, depth: usize| {
        (0..depth).fold(core.to_owned(), |inner, _| wrap(inner))
    };
    for (expression, error) in [
        (
            nested(|inner| format!("[0,1,2,3,4,5,6,7,8,9].all(x, {inner})"), "true", 9) + " || true",
            "cost limit exceeded",
        ),
        (
            format!(
                "cel.bind(s, 'x', {})",
                nested(|inner| format!("cel.bind(s, s + s + s + s, {inner})"), "true", 12)
            ),
            "cost limit exceeded",
        ),
        (
            format!(
                "cel.bind(s, 1, {})",
                nested(|inner| format!("cel.bind(s, [s, s, s, s], {inner})"), "true", 12)
            ),
            "cost limit exceeded",
        ),
        (nested(|inner| format!("({inner})"), "true", 2_000), "CEL compile error"),
        (format!("1{} > 0", "+1".repeat(4_000)), "CEL compile error"),
        (format!("'{}' == ''", "x".repeat(11_000)), "longer than 10240 bytes"),
    ] {
        // As much stack as the scheduling thread has.
        let outcome = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(move || verdict(&expression))
            .unwrap()
            .join()
            .unwrap();
        assert!(outcome.as_ref().is_err_and(|it| it.contains(error)), "{error}: {outcome:?}");
    }
}

#[test]
fn devices_that_agree_in_what_is_read_cost_one_evaluation() {
    let device = |model: &str, uuid: usize| {
        facts(json!({"attributes": {"model": {"string": model}, "uuid": {"int": uuid}}}))
    };
    let evaluations = |text: &str| {
        let mut expression = Expression::new(text);
        let verdicts: Vec<_> =
            (0..8).map(|number| expression.verdict(&device(["a", "b"][number % 2], number))).collect();
        (verdicts.iter().filter(|it| it.0 == Ok(true)).count(), verdicts.iter().filter(|it| it.1 > 0).count())
    };
    assert_eq!(evaluations("device.attributes['d'].model == 'a'"), (4, 2));
    assert_eq!(evaluations("device.attributes['d'].model == 'a' && device.attributes['d'].uuid > 0"), (3, 5));
    assert_eq!(evaluations("device.attributes['d'].exists(name, value, value == 3)"), (1, 8));
}

#[test]
fn a_bad_selector_affects_only_its_pod_and_only_if_the_search_comes_to_it() {
    let mut world = cluster([slice("n", [gpu(0), json!({"name": "bare"}), gpu(2)])]);
    let by_index =
        |name| resource_claim(name, [selecting("gpu", "device.attributes['gpu.example.com'].index >= 0")]);
    assert_eq!(offer(&mut world, by_index("first")), got(&["n/gpu-0"]));
    let error = r#"running "DynamicResources" filter plugin: claim default/second: selector #0: CEL runtime error: no such key: index"#;
    assert_eq!(offer(&mut world, by_index("second")), Err(error.to_owned()));
    assert_eq!(world.pod("second")["status"]["conditions"][0]["reason"], "SchedulerError");
    assert_eq!(offer(&mut world, gpu_claim("plain", 1)), got(&["n/bare"]));
    assert_eq!(world.wait(20).node_of("second"), Some("n"));
}
