//! The real API server reads and writes objects both ways, and the two must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{Shape, schema, unwrap};
use crate::model::wire::outgoing::{Binding, ObjectMeta, ObjectReference, Outgoing, Series, WireEvent};
use crate::model::wire::{Encoded, decode};
use crate::model::{Features, Kind, Moment, Object};
use crate::testing::control_plane::ControlPlane;
use crate::testing::random::Random;

/// Between them, these set every field of the schemas to something other than its default.
const OBJECTS: &str = include_str!("objects.yaml");

/// The names of the schema's fields that no object of 1.34 can have.
const OUT_OF_REACH: [&str; 8] = [
    "action",
    "bindMountOptions",
    "declaredFeatures",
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
    Kind::ALL.into_iter().filter_map(schema::of).for_each(|shape| names_in(shape, &mut unproven));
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

        compare(&super::read(message, schema::of(kind).unwrap()).unwrap(), &json, &name, &mut unproven);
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

#[tokio::test]
async fn bindings_and_events_are_stored_alike_from_protobuf_and_json() {
    let plane = ControlPlane::start().await;
    let (events, at) = (
        "/apis/events.k8s.io/v1/namespaces/default/events",
        Moment::default() + Duration::new(2_000_000_000, 123_456_789),
    );
    let reference = |name: &str| ObjectReference {
        api_version: "v1".into(),
        kind: "Pod".into(),
        namespace: "default".into(),
        name: name.into(),
        uid: format!("uid-of-{name}"),
        resource_version: "7".into(),
    };
    for (name, content_type) in [("json", "application/json"), ("protobuf", crate::api::PROTOBUF)] {
        let post = async |path: &str, object: &dyn Outgoing| {
            let body = if name == "json" { object.to_json() } else { object.to_protobuf() };
            let request = http::Request::post(path).header("content-type", content_type).body(body.into());
            plane.api.client.send(request.unwrap()).await.unwrap().status().as_u16()
        };
        let event = WireEvent {
            metadata: ObjectMeta { name: name.into(), ..ObjectMeta::default() },
            event_time: at.into(),
            series: Some(Series { count: 2, last_observed_time: (at + Duration::from_secs(1)).into() }),
            reporting_controller: "berth".into(),
            reporting_instance: "berth-a".into(),
            action: "Preempting".into(),
            reason: "Preempted".into(),
            regarding: reference("victim"),
            related: Some(reference("preemptor")),
            note: "a \"note\"\n".into(),
            r#type: "Normal".into(),
        };
        assert_eq!(post(events, &event).await, 201);
        let stored = plane.api.get(&format!("{events}/{name}")).await;
        let sent: Value = serde_json::from_slice(&event.to_json()).unwrap();
        assert_eq!(sent["eventTime"], "2033-05-18T03:33:20.123456Z");
        compare(&sent, &stored, name, &mut BTreeSet::new());

        let pods = Kind::Pod.api().collection("default");
        let pod = json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
        plane.api.create(&pods, &pod).await;
        let (path, annotations) =
            (format!("{pods}/{name}"), BTreeMap::from([("key".to_owned(), "value".to_owned())]));
        for (uid, status) in
            [(json!("another"), 409), (plane.api.get(&path).await["metadata"]["uid"].take(), 201)]
        {
            let binding = Binding {
                metadata: ObjectMeta {
                    name: name.into(),
                    uid: uid.as_str().unwrap().into(),
                    annotations: annotations.clone(),
                },
                target: ObjectReference { kind: "Node".into(), name: "node".into(), ..Default::default() },
            };
            assert_eq!(post(&format!("{path}/binding"), &binding).await, status, "{name}");
        }
        let bound = plane.api.get(&path).await;
        assert_eq!(
            (&bound["spec"]["nodeName"], &bound["metadata"]["annotations"]),
            (&json!("node"), &json!(annotations))
        );
    }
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
fn the_features_that_a_node_declares_are_read() {
    let message = [b"\x0a\x03\x0a\x01n\x1a\x18\x72\x16".as_slice(), b"VolumeBindMountOptions"].concat();
    let Some(Object::Node(node)) = Encoded::Protobuf(&message).decode(Kind::Node).object else {
        panic!("no node")
    };
    assert_eq!(node.features, Features::VolumeBindMountOptions);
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
