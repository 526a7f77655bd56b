//! The groups and queues whose pods berth would refuse, however much room there is.

use anyhow::Result;

use super::{Finding, MOST_NAMED, Severity, or_else_fine};
use crate::api::Connection;
use crate::config::Config;
use crate::framework::GangDefect;
use crate::simulate::Inventory;

pub(super) async fn check(config: Config, connection: &Connection) -> Result<Vec<Finding>> {
    let mut inventory = Inventory::new(&config, "default");
    inventory.list_all(connection, &config).await?;
    let core = inventory.into_core(config)?;
    // A queue that is merely closed keeps its weight, and someone has closed it on purpose.
    let severity = |weight| if weight > 0 { Severity::Note } else { Severity::Problem };
    let of_queues =
        core.overview().queues.into_iter().filter_map(|it| Some(Finding(severity(it.weight), it.problem?)));
    let mut defects = core.planner().caches.gangs().map(|gangs| gangs.borrow().defects()).unwrap_or_default();
    defects.sort_by(|left, right| (!left.is_ours, &left.message).cmp(&(!right.is_ours, &right.message)));
    let of_gangs = defects.into_iter().map(|GangDefect { message, is_ours }| match is_ours {
        true => Finding(Severity::Problem, format!("berth would refuse a group: {message}")),
        false => Finding(
            Severity::Note,
            format!("berth would refuse a group whose pods do not name it yet: {message}"),
        ),
    });
    let mut findings: Vec<Finding> = of_queues.chain(of_gangs).collect();
    findings.sort_by_key(|finding| finding.0 != Severity::Problem);
    let rest = findings.split_off(MOST_NAMED.min(findings.len()));
    findings.extend(
        rest.first().map(|first| {
            Finding(first.0, format!("berth would refuse {} more groups or queues", rest.len()))
        }),
    );
    Ok(or_else_fine(findings, "berth can use every group and queue"))
}
