//! The configured addresses, and the nodes that can host each.

use std::sync::Arc;

use ipnet::Ipv4Net;
use serde_json::Value;

use super::fields::Fields;
use super::ranges::{Ip, Range, ipv6_hint};
use crate::{FieldError, Node, NodeSet, Snapshot};

/// A position in `Layout::entries`.
pub(super) type EntryId = usize;
/// A position in `Layout::subnets`.
pub(super) type SubnetId = usize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    node_subnets: Vec<Ipv4Net>,
    /// The gateway, with the pod network's prefix length.
    pub gateway: Ipv4Net,
    pub vlan: u16,
    pub ranges: Vec<Range>,
}

/// A node subnet, and the entries that list exactly it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Subnet {
    pub cidr: Ipv4Net,
    pub entries: Vec<EntryId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Layout {
    /// By gateway.
    pub entries: Vec<Entry>,
    /// In the order in which the entries name them.
    pub subnets: Vec<Subnet>,
    /// Every range, ascending.
    ranges: Vec<(Range, EntryId)>,
}

impl Layout {
    pub(super) fn parse(json: &str) -> Result<Self, FieldError> {
        let value =
            serde_json::from_str(json).map_err(|error| FieldError::new("", format!("not JSON: {error}")))?;
        Self::read(&value)
    }

    /// An error's path starts with the position of the entry at fault.
    pub(super) fn read(value: &Value) -> Result<Self, FieldError> {
        let written = value.as_array().ok_or_else(|| FieldError::new("", "expected a list of entries"))?;
        let read = |(at, entry)| Entry::read(entry).map_err(|error| error.under(&format!("[{at}]")));
        let mut entries: Vec<Entry> = written.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        check_disjoint(&entries)?;
        entries.sort_by_key(|entry| entry.gateway.addr());

        let mut subnets: Vec<Subnet> = Vec::new();
        for (id, entry) in entries.iter().enumerate() {
            for &cidr in &entry.node_subnets {
                match subnets.iter_mut().find(|subnet| subnet.cidr == cidr) {
                    Some(subnet) if subnet.entries.contains(&id) => {}
                    Some(subnet) => subnet.entries.push(id),
                    None => subnets.push(Subnet { cidr, entries: vec![id] }),
                }
            }
        }
        Ok(Self { ranges: sorted_ranges(&entries), entries, subnets })
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range> {
        self.ranges.iter().map(|(range, _)| *range)
    }

    pub(super) fn entry_id_of(&self, ip: Ip) -> Option<EntryId> {
        let (range, id) = self.ranges.get(self.ranges.partition_point(|(range, _)| range.last < ip))?;
        range.contains(ip).then_some(*id)
    }

    pub(super) fn entry_of(&self, ip: Ip) -> Option<&Entry> {
        self.entries.get(self.entry_id_of(ip)?)
    }

    pub(super) fn subnet_of_node(&self, address: Ip) -> Option<SubnetId> {
        self.subnets.iter().position(|subnet| subnet.cidr.contains(&address))
    }

    pub(super) fn can_host(&self, subnet: &Subnet, ip: Ip) -> bool {
        self.entry_id_of(ip).is_some_and(|id| subnet.entries.contains(&id))
    }
}

fn sorted_ranges(entries: &[Entry]) -> Vec<(Range, usize)> {
    let of_each =
        entries.iter().enumerate().map(|(at, entry)| entry.ranges.iter().map(move |range| (*range, at)));
    let mut ranges: Vec<_> = of_each.flatten().collect();
    ranges.sort_unstable();
    ranges
}

fn check_disjoint(entries: &[Entry]) -> Result<(), FieldError> {
    for &[(low, one), (high, other)] in sorted_ranges(entries).array_windows() {
        if high.first <= low.last {
            let message = format!("ip {} is also in entry [{}]", high.first, one.min(other));
            return Err(FieldError::new(format!("[{}].ips", one.max(other)), message));
        }
    }
    Ok(())
}

impl Entry {
    fn read(value: &Value) -> Result<Self, FieldError> {
        let fields = Fields::of(value)?;
        let node_subnets = node_subnets(fields)?;
        let gateway: Ip = required(fields, "gateway", "address")?;
        let subnet: Ipv4Net = required(fields, "subnet", "CIDR")?;
        let gateway = Ipv4Net::new(gateway, subnet.prefix_len())
            .map_err(|error| FieldError::new("subnet", error.to_string()))?;
        Ok(Self {
            node_subnets,
            gateway,
            vlan: fields.get("vlan")?,
            ranges: ranges(fields, gateway.trunc())?,
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.ranges.iter().map(|range| range.len()).sum()
    }
}

fn parsed<T: std::str::FromStr>(path: &str, noun: &str, text: &str) -> Result<T, FieldError> {
    text.parse().map_err(|_| FieldError::new(path, format!("invalid {noun} {text:?}{}", ipv6_hint(text))))
}

fn required<T: std::str::FromStr>(fields: Fields, name: &str, noun: &str) -> Result<T, FieldError> {
    match fields.get::<String>(name)?.as_str() {
        "" => Err(FieldError::new(name, format!("{name} is empty"))),
        text => parsed(name, noun, text),
    }
}

fn node_subnets(fields: Fields) -> Result<Vec<Ipv4Net>, FieldError> {
    let (name, texts) = match fields.get::<String>("routableSubnet")? {
        old if old.is_empty() => ("nodeSubnets", fields.get("nodeSubnets")?),
        old => ("routableSubnet", vec![old]),
    };
    if texts.is_empty() {
        return Err(FieldError::new(name, "node subnet is empty"));
    }
    texts.iter().map(|text| parsed(name, "CIDR", text).map(|cidr: Ipv4Net| cidr.trunc())).collect()
}

fn ranges(fields: Fields, network: Ipv4Net) -> Result<Vec<Range>, FieldError> {
    let mut ranges: Vec<Range> = Vec::new();
    for (at, text) in fields.get::<Vec<String>>("ips")?.iter().enumerate() {
        let error = |message: String| FieldError::new(format!("ips[{at}]"), message);
        let range: Range = text.parse().map_err(error)?;
        if !network.contains(&range.first) || !network.contains(&range.last) {
            return Err(error(format!("ip range {range} not in subnet {network}")));
        }
        if let Some(earlier) = ranges.last().filter(|earlier| !earlier.ends_well_before(range)) {
            return Err(error(format!(
                "ip range {earlier} and {range} can be merge to one or has wrong order"
            )));
        }
        ranges.push(range);
    }
    Ok(ranges)
}

fn subnet_id_of(layout: &Layout, node: &Node) -> Option<SubnetId> {
    layout.subnet_of_node(node.internal_ip()?.parse().ok()?)
}

pub(super) fn subnet_of<'a>(layout: &'a Layout, node: &Node) -> Option<&'a Subnet> {
    layout.subnets.get(subnet_id_of(layout, node)?)
}

#[derive(Default)]
pub(super) struct NodesBySubnet {
    layout: Arc<Layout>,
    pub is_stale: bool,
    pub without_address: NodeSet,
    pub in_no_subnet: NodeSet,
    /// For each of the layout's subnets.
    pub members: Vec<NodeSet>,
}

impl NodesBySubnet {
    pub(super) fn refresh(&mut self, layout: &Arc<Layout>, snapshot: &Snapshot) {
        if Arc::ptr_eq(layout, &self.layout) && !self.is_stale {
            return;
        }
        *self = Self {
            layout: Arc::clone(layout),
            members: vec![NodeSet::default(); layout.subnets.len()],
            ..Self::default()
        };
        for (id, node) in snapshot.nodes().iter().filter_map(|id| Some((id, snapshot.node(id)?))) {
            match subnet_id_of(layout, node).and_then(|subnet| self.members.get_mut(subnet)) {
                Some(members) => members.insert(id),
                None if node.internal_ip().is_some() => self.in_no_subnet.insert(id),
                None => self.without_address.insert(id),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::With;

    fn entry(changes: Value) -> Value {
        json!({"nodeSubnets": ["10.49.28.0/26"], "subnet": "10.0.80.0/24", "gateway": "10.0.80.1"})
            .with(changes)
    }

    #[test]
    fn case_3_and_other_bad_entries_are_rejected_by_position() {
        for (changes, complaint) in [
            (
                json!({"ips": ["10.0.80.5", "10.0.80.6~10.0.80.8"]}),
                "ips[1]: ip range 10.0.80.5 and 10.0.80.6~10.0.80.8 can be merge to one or has wrong order",
            ),
            (
                json!({"ips": ["10.0.80.9", "10.0.80.5"]}),
                "ips[1]: ip range 10.0.80.9 and 10.0.80.5 can be merge to one or has wrong order",
            ),
            (
                json!({"ips": ["10.0.80.9~10.0.81.1"]}),
                "ips[0]: ip range 10.0.80.9~10.0.81.1 not in subnet 10.0.80.0/24",
            ),
            (json!({"ips": ["ten"]}), "ips[0]: invalid ip range ten"),
            (json!({"ips": "10.0.80.9"}), "ips: expected a list, found \"10.0.80.9\""),
            (json!({"ips": ["10.0.80.90~10.0.80.110"]}), "ips: ip 10.0.80.100 is also in entry [0]"),
            (json!({"nodeSubnets": []}), "nodeSubnets: node subnet is empty"),
            (json!({"nodeSubnets": ["10.0.0.1"]}), "nodeSubnets: invalid CIDR \"10.0.0.1\""),
            (json!({"gateway": null}), "gateway: gateway is empty"),
            (json!({"gateway": "fd00::1"}), "gateway: invalid address \"fd00::1\": IPv6 is not supported"),
            (json!({"subnet": ""}), "subnet: subnet is empty"),
            (json!({"subnet": "fd00::/64"}), "subnet: invalid CIDR \"fd00::/64\": IPv6 is not supported"),
            (json!({"vlan": 65_536}), "vlan: invalid value: integer `65536`, expected u16"),
        ] {
            let error = Layout::read(&json!([entry(json!({"ips": ["10.0.80.100"]})), entry(changes)]));
            assert_eq!(error.unwrap_err().to_string(), format!("[1].{complaint}"));
        }
        assert_eq!(Layout::parse("{}").unwrap_err().to_string(), "expected a list of entries");
        assert_eq!(Layout::parse("[]"), Ok(Layout::default()));
    }

    #[test]
    fn names_match_in_any_case_and_only_the_length_of_the_subnet_counts() {
        let layout = Layout::read(&json!([{
            "NODESUBNETS": ["10.1.0.0/16"], "routablesubnet": "10.2.0.7/24", "Subnet": "192.168.0.0/24",
            "GateWay": "10.0.80.1", "IPs": ["10.0.80.2"], "Vlan": 7, "comment": "ignored",
        }]))
        .unwrap();
        let entry = layout.entry_of(Ip::new(10, 0, 80, 2)).unwrap();
        assert_eq!((entry.gateway.to_string().as_str(), entry.vlan), ("10.0.80.1/24", 7));
        assert_eq!(layout.subnets, [Subnet { cidr: "10.2.0.0/24".parse().unwrap(), entries: vec![0] }]);
        assert_eq!(layout.entry_of(Ip::new(10, 0, 80, 3)), None);
    }

    #[test]
    fn a_node_has_the_first_subnet_by_gateway_and_only_entries_that_list_exactly_that() {
        let layout = Layout::read(&json!([
            entry(json!({"nodeSubnets": ["10.49.28.0/26"], "gateway": "10.0.81.1", "ips": ["10.0.81.2"]})),
            entry(json!({"nodeSubnets": ["10.49.0.0/16"], "ips": ["10.0.80.2"]})),
        ]))
        .unwrap();
        let subnet = &layout.subnets[layout.subnet_of_node(Ip::new(10, 49, 28, 3)).unwrap()];
        assert!(layout.can_host(subnet, Ip::new(10, 0, 80, 2)));
        assert!(!layout.can_host(subnet, Ip::new(10, 0, 81, 2)));
        assert_eq!(layout.subnet_of_node(Ip::new(10, 48, 28, 2)), None);
    }
}
