//! What is sent to an extender, and reading its replies. All of it runs off the scheduling thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::settings::{Extender, Verb};
use crate::{Io, IoError, NodeId, NodeSet, ObjectRef, Proposal, Request, Symbol, Uid};

/// Past this many different texts in one reply, the rest are counted together.
const MOST_REASONS: usize = 100;
const LONGEST_TEXT: usize = 512;
/// kube-scheduler's ratio of a plugin's top score to an extender's.
const SCORE_FACTOR: i64 = 10;

/// With the whole object, if the extender needs it.
pub(super) type OfferedNode = (NodeId, Symbol, Option<Arc<RawValue>>);

pub(super) enum Question {
    Filter(Vec<OfferedNode>),
    Prioritize(Vec<OfferedNode>),
    /// Each with its node's name.
    Preempt(Vec<(Symbol, Proposal)>),
}

#[derive(Default)]
pub(super) struct Answer {
    pub accepted: NodeSet,
    /// Dropped with no reason while others were accepted. An extender that picks one node has not refused the rest.
    pub passed_over: NodeSet,
    /// By text, which is empty if none was given, and by whether preemption may help.
    pub refused: BTreeMap<(String, bool), NodeSet>,
    pub scores: Vec<(NodeId, i64)>,
    pub proposals: Vec<Proposal>,
    /// The victims that the extender has added of its own accord.
    pub added_victims: Vec<(NodeId, Uid)>,
}

impl Answer {
    /// Those that it says anything about.
    pub(super) fn nodes(&self) -> NodeSet {
        let mut nodes: NodeSet =
            self.scores.iter().map(|it| it.0).chain(self.proposals.iter().map(|it| it.node)).collect();
        self.refused.values().chain([&self.accepted, &self.passed_over]).for_each(|some| nodes.add_all(some));
        nodes
    }

    pub(super) fn forget(&mut self, node: NodeId) {
        self.refused
            .values_mut()
            .chain([&mut self.accepted, &mut self.passed_over])
            .for_each(|nodes| nodes.remove(node));
        self.scores.retain(|it| it.0 != node);
        self.proposals.retain(|it| it.node != node);
    }
}

/// A JSON object whose keys match in any case, as they do in Go.
#[derive(Default, Deserialize)]
#[serde(from = "Option<BTreeMap<String, Box<RawValue>>>")]
struct Fields(BTreeMap<String, Box<RawValue>>);

impl From<Option<BTreeMap<String, Box<RawValue>>>> for Fields {
    fn from(fields: Option<BTreeMap<String, Box<RawValue>>>) -> Self {
        Self(fields.unwrap_or_default())
    }
}

impl Fields {
    /// An absent or null field has its default.
    fn get<'a, T: Default + Deserialize<'a>>(&'a self, key: &str) -> Result<T, IoError> {
        let found = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map_or(Ok(T::default()), |(_, value)| read(value.get().as_bytes(), key))
    }

    fn check_error(&self) -> Result<(), IoError> {
        let error: String = self.get("Error")?;
        if error.is_empty() { Ok(()) } else { Err(IoError::new(shortened(&error))) }
    }
}

fn read<'a, T: Default + Deserialize<'a>>(json: &'a [u8], what: &str) -> Result<T, IoError> {
    let cannot = |error: serde_json::Error| {
        IoError::new(format!("cannot read {what} from an extender: {}", shortened(&error.to_string())))
    };
    serde_json::from_slice::<Option<T>>(json).map(Option::unwrap_or_default).map_err(cannot)
}

fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

/// The pods of a list, as the API server has them now. berth may list pods, but not get them.
async fn list_pods(io: &Io, path: String) -> Result<Vec<Value>, IoError> {
    let list = io
        .send(Request::get(path))
        .await
        .map_err(|error| IoError::new(format!("cannot read pods for an extender: {error}")))?;
    let mut pods: Vec<Value> = read::<Fields>(&list, "pods")?.get("items")?;
    pods.iter_mut()
        .filter_map(|pod| pod.get_mut("metadata")?.as_object_mut())
        .for_each(|it| drop(it.remove("managedFields")));
    Ok(pods)
}

/// `None` if it has gone.
pub(super) async fn whole_pod(io: &Io, pod: &ObjectRef) -> Result<Option<Value>, IoError> {
    let path = format!("{}?fieldSelector=metadata.name%3D{}", pod.kind.collection(&pod.namespace), pod.name);
    Ok(list_pods(io, path).await?.into_iter().find(|it| it["metadata"]["uid"] == pod.uid.as_str()))
}

impl Question {
    pub(super) fn verb(&self) -> Verb {
        match self {
            Self::Filter(_) => Verb::Filter,
            Self::Prioritize(_) => Verb::Prioritize,
            Self::Preempt(_) => Verb::Preempt,
        }
    }
}

impl Extender {
    async fn post(&self, io: &Io, verb: Verb, body: String) -> Result<Vec<u8>, IoError> {
        let verb = self.verb(verb).unwrap_or_default();
        let reply = io.send(Request::post(&self.server, format!("/{verb}"), body)).await;
        reply.map_err(|error| match error.status() {
            Some(code) => IoError::new(format!(
                "failed {verb} with extender at URL {}/{verb}, code {code}",
                self.server.url
            )),
            None => error,
        })
    }

    pub(super) async fn ask(&self, io: &Io, pod: Value, question: &Question) -> Result<Answer, IoError> {
        let body = match question {
            Question::Filter(nodes) | Question::Prioritize(nodes) => self.offer(&pod, nodes),
            Question::Preempt(proposals) => self.propose(io, pod, proposals).await?,
        };
        self.read_answer(&self.post(io, question.verb(), body).await?, question)
    }

    pub(super) fn read_answer(&self, reply: &[u8], question: &Question) -> Result<Answer, IoError> {
        match question {
            Question::Filter(nodes) => self.read_verdicts(&read(reply, "the reply")?, nodes),
            Question::Prioritize(nodes) => self.read_scores(read(reply, "the reply")?, nodes),
            Question::Preempt(proposals) => self.read_victims(&read(reply, "the reply")?, proposals),
        }
    }

    pub(super) async fn bind(&self, io: &Io, pod: &ObjectRef, node: &str) -> Result<(), IoError> {
        let body =
            json!({"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": node});
        read::<Fields>(&self.post(io, Verb::Bind, body.to_string()).await?, "the reply")?.check_error()
    }

    fn offer(&self, pod: &Value, nodes: &[OfferedNode]) -> String {
        if self.is_node_cache_capable {
            let names: Vec<_> = nodes.iter().map(|(_, name, _)| name).collect();
            return json!({"Pod": pod, "Nodes": null, "NodeNames": names}).to_string();
        }
        // The nodes are JSON already, and may come to many megabytes.
        let items: Vec<&str> = nodes.iter().filter_map(|(.., node)| Some(node.as_ref()?.get())).collect();
        format!(
            r#"{{"Pod":{pod},"Nodes":{{"metadata":{{}},"items":[{}]}},"NodeNames":null}}"#,
            items.join(",")
        )
    }

    async fn propose(
        &self,
        io: &Io,
        pod: Value,
        proposals: &[(Symbol, Proposal)],
    ) -> Result<String, IoError> {
        let mut by_node = BTreeMap::new();
        for (node, Proposal { victims, budgets_broken, .. }) in proposals {
            let pods: Vec<Value> = if self.is_node_cache_capable {
                victims.iter().map(|uid| json!({"UID": uid})).collect()
            } else {
                let pods = list_pods(
                    io,
                    format!("/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D{node}"),
                )
                .await?;
                victims
                    .iter()
                    .filter_map(|uid| pods.iter().find(|it| it["metadata"]["uid"] == uid.as_str()))
                    .cloned()
                    .collect()
            };
            by_node.insert(node.as_str(), json!({"Pods": pods, "NumPDBViolations": budgets_broken}));
        }
        let (whole, by_uid) =
            if self.is_node_cache_capable { (None, Some(by_node)) } else { (Some(by_node), None) };
        Ok(json!({"Pod": pod, "NodeNameToVictims": whole, "NodeNameToMetaVictims": by_uid}).to_string())
    }

    fn read_verdicts(&self, reply: &Fields, offered: &[OfferedNode]) -> Result<Answer, IoError> {
        reply.check_error()?;
        let names =
            if self.is_node_cache_capable { reply.get::<Option<Vec<String>>>("NodeNames")? } else { None };
        let names = match names {
            Some(names) => names,
            None => {
                let nodes: Vec<Fields> = reply.get::<Fields>("Nodes")?.get("items")?;
                nodes
                    .iter()
                    .map(|node| node.get::<Fields>("metadata")?.get("name"))
                    .collect::<Result<_, _>>()?
            }
        };
        let (ids, mut answer) = (by_name(offered), Answer::default());
        for name in names {
            answer.accepted.insert(*ids.get(name.as_str()).ok_or_else(|| self.stranger("filtered", &name))?);
        }
        let (curable, incurable): (HashMap<String, Option<String>>, HashMap<String, Option<String>>) =
            (reply.get("FailedNodes")?, reply.get("FailedAndUnresolvableNodes")?);
        for (id, name, _) in offered.iter().filter(|(id, ..)| !answer.accepted.contains(*id)) {
            let (incurable, curable) = (incurable.get(name.as_str()), curable.get(name.as_str()));
            let text = incurable.or(curable).and_then(Option::as_deref).unwrap_or_default();
            let mut reason = (shortened(text), incurable.is_none() && curable.is_some());
            if answer.refused.len() >= MOST_REASONS && !answer.refused.contains_key(&reason) {
                reason.0 = "node(s) were refused by an extender for other reasons".to_owned();
            }
            answer.refused.entry(reason).or_default().insert(*id);
        }
        if !answer.accepted.is_empty() {
            answer.passed_over = answer.refused.remove(&(String::new(), false)).unwrap_or_default();
        }
        Ok(answer)
    }

    fn stranger(&self, role: &str, node: &str) -> IoError {
        let (url, node) = (&self.server.url, shortened(node));
        IoError::new(format!(
            "extender {url:?} claims a {role} node {node:?} which is not found in the input node list"
        ))
    }

    fn read_scores(&self, reply: Vec<Fields>, offered: &[OfferedNode]) -> Result<Answer, IoError> {
        let (ids, mut scores) = (by_name(offered), BTreeMap::<NodeId, i64>::new());
        for item in reply {
            let score = item.get::<i64>("Score")?.saturating_mul(self.weight * SCORE_FACTOR);
            if let Some(id) = ids.get(item.get::<String>("Host")?.as_str()) {
                scores.entry(*id).and_modify(|sum| *sum = sum.saturating_add(score)).or_insert(score);
            }
        }
        Ok(Answer { scores: scores.into_iter().collect(), ..Answer::default() })
    }

    fn read_victims(&self, reply: &Fields, offered: &[(Symbol, Proposal)]) -> Result<Answer, IoError> {
        let mut answer = Answer::default();
        for (name, chosen) in reply.get::<BTreeMap<String, Fields>>("NodeNameToMetaVictims")? {
            let (_, proposal) = offered
                .iter()
                .find(|(node, _)| node.as_str() == name)
                .ok_or_else(|| self.stranger("preemption", &name))?;
            let uid = |pod: &Fields| pod.get::<String>("UID").map(|uid| Uid::new(&uid));
            let victims: Vec<Uid> =
                chosen.get::<Vec<Fields>>("Pods")?.iter().map(uid).collect::<Result<_, _>>()?;
            let added = victims.iter().filter(|uid| !proposal.victims.contains(uid));
            answer.added_victims.extend(added.map(|uid| (proposal.node, uid.clone())));
            answer.proposals.push(Proposal {
                node: proposal.node,
                victims,
                budgets_broken: chosen.get("NumPDBViolations")?,
            });
        }
        Ok(answer)
    }
}

fn by_name(nodes: &[OfferedNode]) -> HashMap<&str, NodeId> {
    nodes.iter().map(|(id, name, _)| (name.as_str(), *id)).collect()
}
