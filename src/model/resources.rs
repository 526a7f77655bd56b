//! Amounts of named resources: millicores for CPU, whole units for the rest.

use std::sync::LazyLock;

use smallvec::SmallVec;

use super::Symbol;
use super::quantity::Quantity;

/// The resource `cpu`.
pub static CPU: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("cpu"));
/// The resource `memory`.
pub static MEMORY: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("memory"));
/// The resource `pods`.
pub static PODS: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("pods"));

/// Whether only some nodes have this resource: devices, huge pages and the like.
pub(crate) fn is_optional(resource: &str) -> bool {
    resource.contains('/')
        || resource.starts_with("hugepages-")
        || resource.starts_with("attachable-volumes-")
}

/// Whether a third party defines this resource.
pub fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/") && !resource.starts_with("requests.")
}

/// As a quantity: in the largest binary unit that divides it, or for CPU in cores or millicores.
pub fn format_amount(resource: &Symbol, amount: i128) -> String {
    let units: &[(i128, &str)] = match resource.as_str() {
        _ if amount == 0 => &[],
        _ if *resource == *CPU => &[(1000, ""), (1, "m")],
        "memory" | "ephemeral-storage" => {
            &[(1 << 40, "Ti"), (1 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")]
        }
        _ => &[],
    };
    let (size, suffix) = units.iter().copied().find(|(size, _)| amount % size == 0).unwrap_or((1, ""));
    format!("{}{suffix}", amount / size)
}

/// For people: CPU in cores and bytes in the largest binary unit that fits, cut to three decimals.
pub fn format_roughly(resource: &Symbol, amount: i128) -> String {
    let units: &[(i128, &str)] = match resource.as_str() {
        _ if *resource == *CPU => &[(1000, "")],
        name if name == "memory" || name == "ephemeral-storage" || name.starts_with("hugepages-") => {
            &[(1 << 40, "Ti"), (1 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki"), (1, "")]
        }
        _ => &[],
    };
    let (size, suffix) =
        units.iter().find(|(size, _)| amount >= *size).or(units.last()).copied().unwrap_or((1, ""));
    let decimal = format!("{}.{:03}", amount / size, amount % size * 1000 / size);
    format!("{}{suffix}", decimal.trim_end_matches('0').trim_end_matches('.'))
}

/// Positive amounts, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(SmallVec<[(Symbol, i64); 2]>);

impl Resources {
    /// Amounts as they count in a request, which rounds up.
    pub fn requests(quantities: impl IntoIterator<Item = (Symbol, Quantity)>) -> Self {
        Self::capped(quantities, i64::MAX)
    }

    /// Capped below any request that saturated, so that such a request fits nowhere.
    pub(super) fn allocatable(quantities: impl IntoIterator<Item = (Symbol, Quantity)>) -> Self {
        Self::capped(quantities, i64::MAX - 1)
    }

    fn capped(quantities: impl IntoIterator<Item = (Symbol, Quantity)>, cap: i64) -> Self {
        let mut amounts: SmallVec<[(Symbol, i64); 2]> = quantities
            .into_iter()
            .map(|(name, quantity)| {
                let amount = if name == *CPU { quantity.milli() } else { quantity.units() };
                (name, amount.min(cap))
            })
            .filter(|(_, amount)| *amount > 0)
            .collect();
        amounts.sort();
        amounts.dedup_by(|later, earlier| later.0 == earlier.0);
        Self(amounts)
    }

    /// The amount of one resource.
    pub fn get(&self, resource: &Symbol) -> i64 {
        self.iter().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }

    /// The resources whose amount is not 0.
    pub fn iter(&self) -> impl Iterator<Item = (&Symbol, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub(crate) fn at_most(&self, resource: &Symbol, most: i64) -> Self {
        let capped = self
            .iter()
            .map(|(name, amount)| (name.clone(), if name == resource { amount.min(most) } else { amount }));
        Self(capped.filter(|(_, amount)| *amount > 0).collect())
    }

    pub(crate) fn exceeds_any_of(&self, other: &Self) -> bool {
        self.iter().any(|(name, amount)| amount > other.get(name))
    }
}

/// CPU and memory as NodeResourcesFit scores them: a container that asks for none counts a little.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ScoringRequests {
    pub cpu: i64,
    pub memory: i64,
}
