//! What the five routes do, apart from HTTP.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::super::fields::Fields;
use super::super::ipam::{Ipam, LISTING, State};
use super::super::key::{Key, check_pool_name};
use super::super::ranges::Ip;
use super::super::remote::fetch_as;
use super::super::resource::{NAMESPACE, POOLS, Pool, RECORDS};
use super::super::settings::is_object_name;
use super::listing::{Inventory, Selection, spell_key};
use super::paging::Paging;
use crate::{FieldError, Handle, IoError, Request};

/// A status, and the JSON that goes with it.
#[derive(Debug, PartialEq)]
pub(crate) struct Reply(pub u16, pub Value);

pub(crate) type Answer = Result<Reply, Reply>;

impl Reply {
    pub(super) fn new(code: u16, message: impl std::fmt::Display) -> Self {
        let preface = match code {
            ..400 => "",
            404 => "not found: ",
            400..500 => "bad request: ",
            500.. => "server error: ",
        };
        Self(code, json!({"code": code, "message": format!("{preface}{message}")}))
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.1[field] = value;
        self
    }
}

impl From<FieldError> for Reply {
    fn from(error: FieldError) -> Self {
        Self::new(400, error)
    }
}

impl From<IoError> for Reply {
    fn from(error: IoError) -> Self {
        Self::new(500, error)
    }
}

fn stopping() -> Reply {
    Reply::new(500, "berth is stopping")
}

fn parse(body: &[u8]) -> Result<Value, Reply> {
    serde_json::from_slice(body).map_err(|error| Reply::new(400, error))
}

/// Where the pool would be, unless no object can have that name.
fn pool_path(name: &str) -> Option<String> {
    is_object_name(name).then(|| format!("{}/{name}", POOLS.collection(NAMESPACE)))
}

fn no_such_pool(name: &str) -> Reply {
    Reply::new(404, format!("pool {name}"))
}

#[derive(Clone)]
pub(crate) struct Routes(pub Handle);

impl Routes {
    /// Has `act` run on the scheduling thread, if the plugin may write.
    async fn if_open<R: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Ipam) -> R + Send + 'static,
    ) -> Result<R, Reply> {
        let answer = self.0.ask(|ipam: &mut Ipam, out| match &ipam.gate.state {
            State::Open if out.is_synced => Ok(act(ipam)),
            State::Open | State::Listing => Err(Reply::new(500, LISTING)),
            State::Shut(why) => Err(Reply::new(500, why)),
        });
        answer.await.ok_or_else(stopping)?
    }

    /// It works while galaxy-ipam runs, so that the two can be compared.
    pub(crate) async fn list(&self, query: &BTreeMap<String, String>) -> Answer {
        let inventory = self.0.ask(|ipam: &mut Ipam, out| {
            (out.is_synced && ipam.listings.is_listed(&RECORDS)).then(|| Inventory::of(ipam))
        });
        let inventory = inventory.await.ok_or_else(stopping)?;
        let inventory =
            inventory.ok_or_else(|| Reply::new(500, "the floating IP records have not been listed"))?;
        let parameter = |name: &str| query.get(name).map_or("", String::as_str);
        let paging = Paging::new(parameter("page"), parameter("size"), parameter("sort"));
        Ok(Reply(200, json!(inventory.list(&Selection::of(query), paging))))
    }

    pub(crate) async fn release(&self, body: &[u8]) -> Answer {
        let mut items: Vec<(Ip, Key)> = Vec::new();
        for item in Fields::of(&parse(body)?)?.get::<Vec<Value>>("ips")? {
            let fields = Fields::of(&item).map_err(|error| error.under("ips"))?;
            let text: String = fields.get("ip")?;
            let ip = match text.parse() {
                Ok(IpAddr::V4(ip)) => ip,
                Ok(IpAddr::V6(_)) => {
                    return Err(Reply::new(
                        400,
                        format!("{text:?} is not a valid ip: IPv6 is not supported"),
                    ));
                }
                Err(_) => return Err(Reply::new(400, format!("{text:?} is not a valid ip"))),
            };
            items.push((ip, Key::parse(&spell_key(|name| fields.get(name))?)));
        }
        let order =
            |ipam: &mut Ipam| items.into_iter().map(|(ip, key)| (ip, ipam.order_release(ip, key))).collect();
        let answers: Vec<_> = self.if_open(order).await?;
        let (asked, mut unreleased, mut reasons) = (answers.len(), Vec::new(), Vec::new());
        for (ip, answer) in answers {
            if let Err(reason) = answer.await.map_err(|_| stopping())? {
                unreleased.push(ip);
                reasons.push(reason);
            }
        }
        if unreleased.is_empty() {
            return Ok(Reply::new(200, ""));
        }
        let (released, failed) = (asked - unreleased.len(), unreleased.len());
        let message =
            format!("Released {released} ips, {failed} ips failed, please check the reasons why they failed");
        Ok(Reply::new(202, message).with("unreleased", json!(unreleased)).with("reasons", json!(reasons)))
    }

    pub(crate) async fn get_pool(&self, name: &str) -> Answer {
        let path = pool_path(name).ok_or_else(|| no_such_pool(name))?;
        let pool: Pool = fetch_as(&self.0.io, path).await?.ok_or_else(|| no_such_pool(name))?;
        let mut pool = json!(pool);
        pool["name"] = name.into();
        Ok(Reply::new(200, "").with("pool", pool))
    }

    pub(crate) async fn put_pool(&self, body: &[u8]) -> Answer {
        let body = parse(body)?;
        let fields = Fields::of(&body)?;
        let name: String = fields.get("name")?;
        let pool =
            Pool { size: fields.get::<u32>("size")?.into(), pre_allocates: fields.get("preAllocateIP")? };
        if name.is_empty() {
            return Err(Reply::new(400, "pool name is empty"));
        }
        check_pool_name(&name).map_err(|why| Reply::new(400, why))?;
        let path =
            pool_path(&name).ok_or_else(|| Reply::new(400, format!("{name:?} is not a valid pool name")))?;
        self.if_open(|_| ()).await?;

        let mut object = json!(pool);
        let patch = Request::merge_patch(path, object.to_string());
        object["apiVersion"] = POOLS.api_version().into();
        object["kind"] = POOLS.kind.into();
        object["metadata"] = json!({"name": name});
        match self.0.io.send(Request::create(POOLS.collection(NAMESPACE), object.to_string())).await {
            Err(error) if error.status() == Some(409) => self.0.io.send(patch).await?,
            created => created?,
        };
        if !pool.pre_allocates {
            return Ok(Reply::new(200, ""));
        }
        let filled = self.if_open(move |ipam| ipam.pools.fill(&name, pool.size)).await?;
        let records = filled.await.map_err(|_| stopping())?.map_err(|why| Reply::new(500, why))?;
        let reply = if records < pool.size { Reply::new(202, "No enough IPs") } else { Reply::new(200, "") };
        Ok(reply.with("realPoolSize", records.into()))
    }

    pub(crate) async fn delete_pool(&self, name: &str) -> Answer {
        let path = pool_path(name).ok_or_else(|| no_such_pool(name))?;
        self.if_open(|_| ()).await?;
        match self.0.io.send(Request::delete(path, String::new())).await {
            Ok(_) => Ok(Reply::new(200, "")),
            Err(error) if error.status() == Some(404) => Err(no_such_pool(name)),
            Err(error) => Err(error.into()),
        }
    }
}
