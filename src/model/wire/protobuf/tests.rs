//! The real API server writes each object both ways, and the two must read alike.

#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../../../tests/integration/support/control_plane.rs"]
mod control_plane;

use std::collections::BTreeSet;

use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{Shape, schema, unwrap};
use crate::model::wire::{Encoded, decode};
use crate::model::{Features, Kind, Object};
use crate::testing::random::Random;
use control_plane::ControlPlane;

/// Between them, these set every field of the schemas to something other than its default.
const OBJECTS: &str = include_str!("objects.yaml");

/// The names of the schema's fields that no object of 1.34 can have.
const OUT_OF_REACH: [&str; 7] = [
    "action",
    "bindMountOptions",
    "podGroupName",
    "restartPolicyRules",
    "schedulingGroup",
    "volumeHandle",
    "workloadRef",
];

fn names_in(shape: Shape, names: &mut BTreeSet<String>) {
    match shape {
        Shape::Message(fields) | Shape::Inline(fields) => fields.iter().for_each(|(_, name, shape)| {
            names.extend((!name.is_empty()).then(|| name.to_string()));
            names_in(*shape, names);
        }),
        Shape::List(inner) | Shape::Map(inner) => names_in(*inner, names),
        _ => {}
    }
}

/// Holds what was read from protobuf against the JSON, field by field, and strikes off those that it shows.
fn compare(read: &Value, json: &Value, path: &str, unproven: &mut BTreeSet<String>) {
    match read {
        Value::Object(fields) => {
            for (name, value) in fields {
                compare(value, &json[name], &format!("{path}.{name}"), unproven);
                if !json[name].is_null() {
                    unproven.remove(name);
                }
            }
        }
        Value::Array(items) => {
            assert_eq!(Some(items.len()), json.as_array().map(Vec::len), "{path}");
            items.iter().enumerate().for_each(|(at, item)| compare(item, &json[at], path, unproven));
        }
        _ if json.is_null() => assert!(*read == json!(0) || *read == json!(false), "{path}: {read}"),
        _ => assert_eq!(read, json, "{path}"),
    }
}

#[tokio::test]
async fn protobuf_and_json_from_the_api_server_read_alike() {
    let plane = ControlPlane::with_device_features("").await;
    let (mut unproven, mut messages) = (BTreeSet::new(), Vec::new());
    names_in(schema::POD, &mut unproven);
    for mut object in serde_saphyr::from_multiple::<Value>(OBJECTS).unwrap() {
        let (name, status) =
            (object["metadata"]["name"].as_str().unwrap().to_owned(), object["status"].take());
        let Ok(kind) = serde_json::from_value::<Kind>(object["kind"].clone()) else {
            let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
            plane.api.create(&format!("/apis/{version}/{}es", kind.to_lowercase()), &object).await;
            continue;
        };
        let path = format!("{}/{name}", kind.api().collection("default"));
        plane.api.create(&kind.api().collection("default"), &object).await;
        if !status.is_null() {
            plane.api.patch(&format!("{path}/status"), &json!({"status": status})).await;
        }
        if object["metadata"]["finalizers"].is_array() {
            plane.api.delete(&path).await;
        }
        let request =
            http::Request::get(&path).header("accept", crate::api::PROTOBUF).body(Vec::new().into());
        let body = plane.api.client.send(request.unwrap()).await.unwrap().collect().await.unwrap().to_bytes();
        let (message, json) = (unwrap(&body).unwrap(), plane.api.get(&path).await);

        compare(&super::read(message, schema::POD).unwrap(), &json, &name, &mut unproven);
        let (from_protobuf, from_json) =
            (Encoded::Protobuf(message).decode(kind), decode(kind, &json.to_string()));
        assert_eq!(from_json.defect, None);
        assert_eq!(format!("{from_protobuf:#?}"), format!("{from_json:#?}"));
        messages.push((kind, message.to_vec()));
    }
    assert_eq!(Vec::from_iter(unproven), OUT_OF_REACH);

    let (mut random, mut defects) = (Random::new(1, 1), 0);
    for (kind, message) in messages.iter().cycle().take(3_000) {
        let mut mangled = message.clone();
        mangled[random.below(message.len())] = random.below(256) as u8;
        mangled.truncate(message.len() / 2 + random.below(message.len() * 2));
        defects += usize::from(Encoded::Protobuf(&mangled).decode(*kind).defect.is_some());
    }
    assert!((300..2_700).contains(&defects), "{defects} of the mangled objects had a defect");
}

/// A pod named `p` whose spec holds these bytes.
fn pod_with(spec: &[u8]) -> crate::model::PodSpec {
    let message = [b"\x0a\x03\x0a\x01p\x12", &[spec.len() as u8][..], spec].concat();
    let Some(Object::Pod(pod)) = Encoded::Protobuf(&message).decode(Kind::Pod).object else {
        panic!("no pod")
    };
    (*pod.spec).clone()
}

#[test]
fn the_native_gang_fields_of_later_releases_are_noticed() {
    for (field, name) in [(b"\xd2\x02\x00", "workloadRef"), (b"\xda\x02\x00", "schedulingGroup")] {
        assert!(pod_with(field).unsupported.unwrap().contains(name));
    }
    assert_eq!(pod_with(b"\xda\x02\x03\x0a\x01g").scheduling_group.unwrap().as_str(), "g");
}

#[test]
fn the_features_of_later_releases_are_read() {
    let restart_all = [b"\x12\x19\xca\x01\x16\x0a\x14".as_slice(), b"RestartAllContainers"].concat();
    for (spec, feature) in [
        (restart_all.as_slice(), Features::RestartAllContainersOnContainerExits),
        (b"\x58\x01\xa8\x02\x00", Features::UserNamespacesHostNetworkSupport),
        (b"\x12\x0a\x4a\x08\x42\x06noexec", Features::VolumeBindMountOptions),
    ] {
        assert_eq!(pod_with(spec).rules.required_features, feature);
    }
}

#[test]
fn text_that_is_not_utf8_is_mended() {
    assert_eq!(pod_with(b"\x9a\x01\x02a\xff").scheduler_name.as_str(), "a\u{fffd}");
}

#[test]
fn an_unreadable_pod_keeps_its_scheduler_and_is_never_bound() {
    let spec = pod_with(b"\x9a\x01\x01s\x82\x02\x0a\x0a\x03cpu\x12\x03\x0a\x01x");
    assert_eq!(spec.scheduler_name.as_str(), "s");
    assert!(spec.unsupported.unwrap().starts_with(r#"cannot read Pod p: "x" is not a quantity"#));
}
