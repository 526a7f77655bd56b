//! The variable `device`. It notes what an expression reads of it, since few read what tells devices apart.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cel::ExecutionError;
use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelList, CelString, MAP_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use compact_str::CompactString;

use super::super::amount::Amount;
use super::super::device::{Attribute, Facts};
use super::library::Semver;

const MOST_READS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Table {
    Attributes,
    Capacity,
}

#[derive(Debug, PartialEq)]
enum Entry {
    Attribute(Attribute),
    Capacity(Amount),
}

impl Table {
    fn get(self, device: &Facts, name: (&str, &str)) -> Option<Entry> {
        match self {
            Self::Attributes => device.attribute(name).cloned().map(Entry::Attribute),
            Self::Capacity => device.find(&device.capacity, name).map(|it| Entry::Capacity(it.value)),
        }
    }

    fn names(self, device: &Facts) -> Vec<(&str, &str)> {
        match self {
            Self::Attributes => device.attributes.iter().map(|(name, _)| device.split(name)).collect(),
            Self::Capacity => device.capacity.iter().map(|(name, _)| device.split(name)).collect(),
        }
    }
}

type Read = (Table, CompactString, CompactString);

/// All that one evaluation read, and the device that it was about.
pub(super) struct Reads(Arc<Facts>, Vec<Read>);

impl Reads {
    pub(super) fn hold_for(&self, device: &Facts) -> bool {
        let Self(first, reads) = self;
        (&first.driver, first.allows_multiple_allocations)
            == (&device.driver, device.allows_multiple_allocations)
            && reads.iter().all(|(table, domain, name)| {
                table.get(first, (domain, name)) == table.get(device, (domain, name))
            })
    }
}

#[derive(Debug)]
pub(super) struct Log {
    device: Arc<Facts>,
    /// `None` once too much has been read to keep track of.
    reads: Mutex<Option<Vec<Read>>>,
}

impl Log {
    fn note(&self, read: Option<Read>) {
        let mut reads = self.reads.lock().unwrap_or_else(PoisonError::into_inner);
        match (&mut *reads, read) {
            (Some(reads), Some(read)) if reads.len() < MOST_READS => reads.push(read),
            _ => *reads = None,
        }
    }

    pub(super) fn finish(&self) -> Option<Reads> {
        Some(Reads(Arc::clone(&self.device), self.reads.lock().ok()?.take()?))
    }
}

/// `device`, `device.attributes` or `device.attributes['domain']`, and the same for `capacity`.
#[derive(Clone, Debug)]
pub(super) struct Part {
    log: Arc<Log>,
    table: Option<Table>,
    domain: Option<CompactString>,
    keys: OnceLock<CelList<'static>>,
}

impl Part {
    pub(super) fn of(device: &Arc<Facts>) -> (Self, Arc<Log>) {
        let log = Arc::new(Log { device: Arc::clone(device), reads: Mutex::new(Some(Vec::new())) });
        (Self { log: Arc::clone(&log), table: None, domain: None, keys: OnceLock::new() }, log)
    }

    fn child(&self, table: Table, domain: Option<&str>) -> Box<dyn Val> {
        Box::new(Self {
            log: Arc::clone(&self.log),
            table: Some(table),
            domain: domain.map(Into::into),
            keys: OnceLock::new(),
        })
    }

    fn names(&self) -> BTreeSet<&str> {
        self.log.note(None);
        let names = self.table.into_iter().flat_map(|table| table.names(&self.log.device));
        match &self.domain {
            None => names.map(|(domain, _)| domain).collect(),
            Some(own) => names.filter(|(domain, _)| domain == own).map(|(_, name)| name).collect(),
        }
    }

    fn look_up(&self, key: &dyn Val) -> Result<Box<dyn Val>, ExecutionError> {
        let key = key.downcast_ref::<CelString>().map_or("", CelString::inner);
        let (device, text) = (&self.log.device, |text: &str| Box::new(CelString::from(text.to_owned())));
        let (table, domain) = match (self.table, &self.domain, key) {
            (None, _, "driver") => return Ok(text(&device.driver)),
            (None, _, "allowMultipleAllocations") => {
                return Ok(Box::new(CelBool::from(device.allows_multiple_allocations)));
            }
            (None, _, "attributes") => return Ok(self.child(Table::Attributes, None)),
            (None, _, "capacity") => return Ok(self.child(Table::Capacity, None)),
            (None, ..) => return Err(ExecutionError::no_such_key(key)),
            // An unknown domain is an empty map.
            (Some(table), None, _) => return Ok(self.child(table, Some(key))),
            (Some(table), Some(domain), _) => (table, domain),
        };
        self.log.note(Some((table, domain.clone(), key.into())));
        Ok(match table.get(device, (domain, key)).ok_or_else(|| ExecutionError::no_such_key(key))? {
            Entry::Capacity(amount) => Box::new(amount),
            Entry::Attribute(Attribute::Int(number)) => Box::new(CelInt::from(number)),
            Entry::Attribute(Attribute::Bool(flag)) => Box::new(CelBool::from(flag)),
            Entry::Attribute(Attribute::String(it)) => text(&it),
            Entry::Attribute(Attribute::Version(it)) => Box::new(Semver::parse(&it)?),
            Entry::Attribute(Attribute::Unsupported) => {
                return Err(ExecutionError::function_error(
                    key,
                    format!("berth does not support the type of the attribute {key}"),
                ));
            }
        })
    }
}

impl StaticVal for Part {}

impl Val for Part {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static MAP: Type = MAP_TYPE;
        &MAP
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn into_indexer<'v>(self: Box<Self>) -> Option<Box<dyn Indexer + 'v>>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        let key = |name: &str| Box::new(CelString::from(name.to_owned())) as Box<dyn Val>;
        self.keys.get_or_init(|| self.names().into_iter().map(key).collect::<Vec<_>>().into()).as_iterable()
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        let agrees = |name: &str| {
            let (key, theirs) = (CelString::from(name), other.as_indexer());
            self.look_up(&key)
                .is_ok_and(|own| theirs.is_some_and(|it| it.get(&key).is_ok_and(|it| own.equals(&*it))))
        };
        other.get_type().kind() == self.get_type().kind()
            && other.as_sizer().is_some_and(|it| it.size() == self.size())
            && self.names().into_iter().all(agrees)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Indexer for Part {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(CowVal::Owned(self.look_up(key)?))
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.look_up(key)
    }
}

impl Container for Part {
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(match self.domain {
            Some(_) => !matches!(self.look_up(key), Err(ExecutionError::NoSuchKey(_))),
            None => key.downcast_ref::<CelString>().is_some_and(|key| self.names().contains(key.inner())),
        })
    }
}

impl Sizer for Part {
    fn size(&self) -> CelInt {
        (self.names().len() as i64).into()
    }
}
