//! Bindings and Events, of which berth writes one each for every pod. They can go as protobuf or as JSON.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use prost::Message;
use serde::{Serialize, Serializer};

use super::protobuf::MAGIC;
use crate::model::Moment;

pub(crate) trait Outgoing: Debug + Send + Sync {
    fn to_json(&self) -> Vec<u8>;

    fn to_protobuf(&self) -> Vec<u8>;
}

trait TypeMeta {
    const API_VERSION: &str;
    const KIND: &str;
}

impl<T: TypeMeta + Message + Serialize + Debug> Outgoing for T {
    fn to_json(&self) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Whole<'a, T> {
            api_version: &'static str,
            kind: &'static str,
            #[serde(flatten)]
            fields: &'a T,
        }
        // Only a map whose keys are not strings could fail.
        serde_json::to_vec(&Whole { api_version: T::API_VERSION, kind: T::KIND, fields: self })
            .unwrap_or_default()
    }

    fn to_protobuf(&self) -> Vec<u8> {
        let kind = Some(Kind { api_version: T::API_VERSION.into(), kind: T::KIND.into() });
        [MAGIC, &Envelope { kind, object: self.encode_to_vec() }.encode_to_vec()].concat()
    }
}

#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "1")]
    kind: Option<Kind>,
    #[prost(bytes, tag = "2")]
    object: Vec<u8>,
}

#[derive(Message)]
struct Kind {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(Message, Serialize)]
pub(crate) struct Binding {
    #[prost(message, required, tag = "1")]
    pub metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    pub target: ObjectReference,
}

impl TypeMeta for Binding {
    const API_VERSION: &str = "v1";
    const KIND: &str = "Binding";
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WireEvent {
    #[prost(message, required, tag = "1")]
    pub metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    pub event_time: MicroTime,
    #[prost(message, tag = "3")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<Series>,
    #[prost(string, tag = "4")]
    pub reporting_controller: String,
    #[prost(string, tag = "5")]
    pub reporting_instance: String,
    #[prost(string, tag = "6")]
    pub action: String,
    #[prost(string, tag = "7")]
    pub reason: String,
    #[prost(message, required, tag = "8")]
    pub regarding: ObjectReference,
    #[prost(message, tag = "9")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub related: Option<ObjectReference>,
    #[prost(string, tag = "10")]
    pub note: String,
    #[prost(string, tag = "11")]
    pub r#type: String,
}

impl TypeMeta for WireEvent {
    const API_VERSION: &str = "events.k8s.io/v1";
    const KIND: &str = "Event";
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Series {
    #[prost(uint32, tag = "1")]
    pub count: u32,
    #[prost(message, required, tag = "2")]
    pub last_observed_time: MicroTime,
}

#[derive(Message, Serialize)]
pub(crate) struct ObjectMeta {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "5")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[prost(btree_map = "string, string", tag = "12")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectReference {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[prost(string, tag = "5")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    #[prost(string, tag = "6")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
}

#[derive(Message)]
pub(crate) struct MicroTime {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

impl From<Moment> for MicroTime {
    fn from(moment: Moment) -> Self {
        Self { seconds: moment.unix().as_secs(), nanos: moment.unix().subsec_micros() * 1_000 }
    }
}

impl Serialize for MicroTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&(Moment::default() + Duration::new(self.seconds, self.nanos)).format(6))
    }
}
