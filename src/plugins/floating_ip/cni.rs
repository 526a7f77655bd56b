//! The `args` annotation: the ranges that a pod asks for, and the IPs that the CNI plugin reads.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use super::layout::Entry;
use super::ranges::{Ip, Range};

pub(super) const ANNOTATION: &str = "k8s.v1.cni.galaxy.io/args";
const REQUEST: &str = "request_ip_range";

/// These bound what one pod can cost the scheduling thread.
const MOST_LISTS: usize = 64;
const MOST_RANGES: usize = 4_096;

/// A JSON object whose values stay as they were written.
#[derive(Default, Serialize)]
struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    fn parse(text: &str) -> serde_json::Result<Self> {
        let fields: Option<_> = if text.is_empty() { None } else { serde_json::from_str(text)? };
        Ok(Self(fields.unwrap_or_default()))
    }

    /// Removes the field in every letter case.
    fn take_raw(&mut self, name: &str) -> Option<Box<RawValue>> {
        self.0.extract_if(.., |key, _| key.eq_ignore_ascii_case(name)).last().map(|(_, value)| value)
    }

    fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> serde_json::Result<T> {
        let value =
            self.take_raw(name).map(|raw| serde_json::from_str::<Option<T>>(raw.get())).transpose()?;
        Ok(value.flatten().unwrap_or_default())
    }

    fn put(&mut self, name: &str, value: &impl Serialize) -> serde_json::Result<()> {
        self.0.insert(name.to_owned(), to_raw_value(value)?);
        Ok(())
    }
}

fn malformed(detail: impl std::fmt::Display) -> String {
    format!("unmarshal pod cni args: {detail}")
}

/// One list of ranges for each IP that the pod asks for. No lists ask for any one IP.
pub(super) fn requested(annotation: &str) -> Result<Vec<Vec<Range>>, String> {
    let mut args = Object::parse(annotation).map_err(malformed)?;
    let in_field = |name: &'static str| move |error| malformed(format!("{name}: {error}"));
    args.take("common").map(Object).map_err(in_field("common"))?;
    let lists: Vec<Vec<String>> = args.take(REQUEST).map_err(in_field(REQUEST))?;
    if lists.len() > MOST_LISTS || lists.iter().map(Vec::len).sum::<usize>() > MOST_RANGES {
        return Err(malformed(format!(
            "{REQUEST} may hold at most {MOST_LISTS} lists and {MOST_RANGES} ranges"
        )));
    }
    if let Some(at) = lists.iter().position(Vec::is_empty) {
        return Err(malformed(format!("{REQUEST}[{at}] is empty")));
    }
    lists.iter().map(|list| list.iter().map(|range| range.parse().map_err(malformed)).collect()).collect()
}

/// The IPs that a bound pod was given, as far as they can be read.
pub(super) fn granted(annotation: &str) -> Vec<Ip> {
    let infos = || -> serde_json::Result<Vec<BTreeMap<String, Box<RawValue>>>> {
        Object(Object::parse(annotation)?.take("common")?).take("ipinfos")
    };
    let ip_of = |info| Some(Object(info).take::<String>("ip").ok()?.parse::<Ipv4Net>().ok()?.addr());
    infos().unwrap_or_default().into_iter().filter_map(ip_of).collect()
}

#[derive(Serialize)]
pub(super) struct IpInfo {
    ip: String,
    vlan: u16,
    gateway: Ip,
}

impl IpInfo {
    pub(super) fn new(ip: Ip, entry: &Entry) -> Self {
        Self {
            ip: format!("{ip}/{}", entry.gateway.prefix_len()),
            vlan: entry.vlan,
            gateway: entry.gateway.addr(),
        }
    }
}

/// The annotation with its `ipinfos` replaced, and all else kept.
pub(super) fn granting(annotation: &str, infos: &[IpInfo]) -> Result<String, String> {
    let rewrite = || {
        let mut args = Object::parse(annotation)?;
        let mut common = Object(args.take("common")?);
        common.take_raw("ipinfos");
        common.put("ipinfos", &infos)?;
        args.put("common", &common)?;
        let lists: Vec<Box<RawValue>> = args.take(REQUEST)?;
        if !lists.is_empty() {
            args.put(REQUEST, &lists)?;
        }
        serde_json::to_string(&args)
    };
    rewrite().map_err(malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_replaces_the_ips_and_keeps_every_other_field_as_written() {
        let infos = [IpInfo { ip: "10.0.0.5/24".to_owned(), vlan: 0, gateway: Ip::new(10, 0, 0, 1) }];
        let ipinfos = r#""ipinfos":[{"ip":"10.0.0.5/24","vlan":0,"gateway":"10.0.0.1"}]"#;
        for plain in ["", "null", "{}", r#"{"request_ip_range":[],"common":null}"#] {
            assert_eq!(granting(plain, &infos).unwrap(), format!(r#"{{"common":{{{ipinfos}}}}}"#));
        }
        let rich = r#"{"Common":{"IPInfos":7,"mtu":1.50},"id":123456789012345678901234567890,"request_ip_range":[["10.0.0.5"]]}"#;
        let written = granting(rich, &infos).unwrap();
        assert_eq!(
            written,
            format!(
                r#"{{"common":{{{ipinfos},"mtu":1.50}},"id":123456789012345678901234567890,"request_ip_range":[["10.0.0.5"]]}}"#
            )
        );
        assert_eq!(granted(&written), [Ip::new(10, 0, 0, 5)]);
    }

    #[test]
    fn bad_args_name_their_fault_and_grant_nothing() {
        let too_many = serde_json::json!({REQUEST: vec![["10.0.0.1"]; MOST_LISTS + 1]}).to_string();
        for (args, fault) in [
            ("{", "EOF while parsing"),
            ("[]", "expected a map"),
            (r#"{"common":1}"#, "common: invalid type"),
            (r#"{"request_ip_range":["10.0.0.1"]}"#, "request_ip_range: invalid type"),
            (r#"{"request_ip_range":[["10.0.0.1"],[]]}"#, "request_ip_range[1] is empty"),
            (r#"{"Request_IP_Range":[["fd00::1"]]}"#, "IPv6 is not supported"),
            (&too_many, "at most 64 lists"),
        ] {
            let error = requested(args).unwrap_err();
            assert!(error.starts_with("unmarshal pod cni args: ") && error.contains(fault), "{error}");
            assert!(granted(args).is_empty());
        }
    }
}
