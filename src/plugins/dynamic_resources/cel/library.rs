//! What Kubernetes adds to CEL and the crate lacks: quantities, versions, regular expressions and some of lists.

use std::any::Any;
use std::cmp::Ordering;

use cel::common::functions::Function;
use cel::common::types::{
    BOOL_TYPE, CelBool, CelDouble, CelInt, CelList, CelString, DYN_TYPE, INT_TYPE, Kind, LIST_TYPE,
    STRING_TYPE, Type,
};
use cel::common::value::{CowVal, FromVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use regex::{Regex, RegexBuilder};

use super::super::amount::Amount;
use super::cost;

/// Stands in for `==`, which cannot fail in the crate.
pub(super) const EQUALS: &str = "@equals";
const QUANTITY: Type = Type::simple_type(Kind::Opaque, "kubernetes.Quantity");
const SEMVER: Type = Type::simple_type(Kind::Opaque, "kubernetes.Semver");
const LARGEST_REGEX: usize = 1 << 20;
/// Compiling one takes about as long as this many operations.
const COST_OF_A_REGEX: usize = 1_000;

type Args<'b, 'v> = [CowVal<'b, 'v>];
type Outcome<T> = Result<T, ExecutionError>;

/// Without its build metadata, which no comparison reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Semver(semver::Version);

impl Semver {
    pub(super) fn parse(text: &str) -> Outcome<Self> {
        let version = semver::Version::parse(text)
            .map_err(|_| failure(format!("{text:?} is not a semantic version")))?;
        Ok(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }))
    }

    /// Also takes a leading `v`, leading zeros, and fewer than three numbers.
    fn normalized(text: &str) -> Outcome<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let plain =
            |number: &str| number.parse::<u64>().map_or_else(|_| number.to_owned(), |it| it.to_string());
        let mut numbers: Vec<String> = numbers.split('.').map(plain).collect();
        if rest.is_empty() && numbers.len() < 3 {
            numbers.resize(3, "0".to_owned());
        }
        Self::parse(&(numbers.join(".") + rest))
    }
}

macro_rules! opaque {
    ($rust:ty, $cel:ident) => {
        impl StaticVal for $rust {}

        impl Val for $rust {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: Type = $cel;
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Self>() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(Clone::clone(self))
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }
    };
}
opaque!(Amount, QUANTITY);
opaque!(Semver, SEMVER);

fn failure(message: impl ToString) -> ExecutionError {
    ExecutionError::function_error("", message)
}

fn no_such_overload() -> ExecutionError {
    ExecutionError::no_such_overload("", Vec::new())
}

fn any<'a, 'v>(args: &'a Args<'_, 'v>, position: usize) -> Outcome<&'a (dyn Val + 'v)> {
    args.get(position).map(|it| &**it).ok_or_else(no_such_overload)
}

fn arg<'a, 'v, T: FromVal<'a, 'v>>(args: &'a Args<'_, 'v>, position: usize) -> Outcome<&'a T> {
    any(args, position)?.downcast_ref().ok_or_else(no_such_overload)
}

fn text<'a>(args: &'a Args, position: usize) -> Outcome<&'a str> {
    arg::<CelString>(args, position).map(CelString::inner)
}

fn bool<'b, 'v>(value: bool) -> Outcome<CowVal<'b, 'v>> {
    Ok(CowVal::owned(CelBool::from(value)))
}

fn int<'b, 'v>(value: impl TryInto<i64>) -> Outcome<CowVal<'b, 'v>> {
    value
        .try_into()
        .map(|it| CowVal::owned(CelInt::from(it)))
        .map_err(|_| failure("cannot convert value to integer"))
}

fn order<T: StaticVal + Ord>(args: &Args) -> Outcome<Ordering> {
    Ok(arg::<T>(args, 0)?.cmp(arg::<T>(args, 1)?))
}

/// A quantity, or a whole number.
fn amount(args: &Args, position: usize) -> Outcome<Amount> {
    let whole = |number: &CelInt| Amount(i128::from(*number.inner()) * 1000);
    arg::<Amount>(args, position).copied().or_else(|_| arg(args, position).map(whole))
}

fn whole(args: &Args) -> Outcome<Option<i64>> {
    amount(args, 0).map(|Amount(milli)| (milli / 1000).try_into().ok().filter(|_| milli % 1000 == 0))
}

fn semver(args: &Args) -> Outcome<Semver> {
    let normalizes = arg::<CelBool>(args, 1).is_ok_and(|it| *it.inner());
    if normalizes { Semver::normalized(text(args, 0)?) } else { Semver::parse(text(args, 0)?) }
}

fn regex(args: &Args) -> Outcome<Regex> {
    cost::spend(COST_OF_A_REGEX)?;
    let pattern = text(args, 1)?;
    RegexBuilder::new(pattern)
        .size_limit(LARGEST_REGEX)
        .build()
        .map_err(|_| failure(format!("cannot use the regular expression {pattern:?}")))
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<CowVal<'b, 'v>> {
    bool(regex(&args)?.is_match(text(&args, 0)?))
}

fn find_all<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<CowVal<'b, 'v>> {
    let most =
        arg::<CelInt>(&args, 2).ok().and_then(|it| usize::try_from(*it.inner()).ok()).unwrap_or(usize::MAX);
    let boxed = |found: regex::Match| Box::new(CelString::from(found.as_str().to_owned())) as Box<dyn Val>;
    let found: Vec<_> = regex(&args)?.find_iter(text(&args, 0)?).take(most).map(boxed).collect();
    Ok(CowVal::owned(CelList::from(found)))
}

fn items<'a, 'v>(args: &'a Args<'_, 'v>) -> Outcome<Vec<&'a (dyn Val + 'v)>> {
    let mut items = any(args, 0)?.as_iterable().ok_or_else(no_such_overload)?.iter();
    Ok(std::iter::from_fn(|| items.next()).collect())
}

fn compare(left: &dyn Val, right: &dyn Val) -> Outcome<Ordering> {
    left.as_comparer().ok_or_else(no_such_overload)?.compare(right)
}

fn extreme<'b, 'v>(args: &Args<'_, 'v>, wanted: Ordering) -> Outcome<CowVal<'b, 'v>> {
    let mut items = items(args)?.into_iter();
    let first = items.next().ok_or_else(|| failure("the list is empty"))?;
    let best = items
        .try_fold(first, |best, item| compare(item, best).map(|it| if it == wanted { item } else { best }))?;
    Ok(CowVal::Owned(best.clone_as_boxed()))
}

fn sum<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<CowVal<'b, 'v>> {
    let mut items = items(&args)?.into_iter();
    let Some(first) = items.next() else { return int(0) };
    let add = |sum: Box<dyn Val + 'v>, item| {
        Ok(sum.as_adder().ok_or_else(no_such_overload)?.add(item)?.into_owned())
    };
    items.try_fold(first.clone_as_boxed(), add).map(CowVal::Owned)
}

fn position<'b, 'v>(args: &Args, pick: fn(&[usize]) -> Option<&usize>) -> Outcome<CowVal<'b, 'v>> {
    let wanted = any(args, 1)?;
    let found: Vec<usize> =
        items(args)?.iter().enumerate().filter(|(_, it)| it.equals(wanted)).map(|(at, _)| at).collect();
    pick(&found).map_or(int(-1), |at| int(*at))
}

/// A version that is compared with a string is an error, where an int would be merely unequal.
fn equals<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<CowVal<'b, 'v>> {
    let (left, right) = (any(&args, 0)?, any(&args, 1)?);
    let is_strict = arg::<Amount>(&args, 0).is_ok() || arg::<Semver>(&args, 0).is_ok();
    if is_strict && left.get_type() != right.get_type() && right.get_type().kind() != Kind::NullType {
        return Err(no_such_overload());
    }
    // Only the device's own maps know how to compare themselves with the crate's.
    bool(if right.as_any().is_some() { right.equals(left) } else { left.equals(right) })
}

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    let functions: [(&str, &[Type], Function); 9] = [
        (EQUALS, &[DYN_TYPE, DYN_TYPE], equals),
        ("matches", &[STRING_TYPE, STRING_TYPE], matches),
        ("quantity", &[STRING_TYPE], |it| {
            Ok(CowVal::owned(text(&it, 0)?.parse::<Amount>().map_err(failure)?))
        }),
        ("isQuantity", &[STRING_TYPE], |it| bool(text(&it, 0)?.parse::<Amount>().is_ok())),
        ("sign", &[QUANTITY], |it| int(amount(&it, 0)?.0.signum())),
        ("semver", &[STRING_TYPE], |it| semver(&it).map(CowVal::owned)),
        ("semver", &[STRING_TYPE, BOOL_TYPE], |it| semver(&it).map(CowVal::owned)),
        ("isSemver", &[STRING_TYPE], |it| bool(semver(&it).is_ok())),
        ("isSemver", &[STRING_TYPE, BOOL_TYPE], |it| bool(semver(&it).is_ok())),
    ];
    let methods: [(Type, &str, &[Type], Function); 24] = [
        (QUANTITY, "compareTo", &[QUANTITY], |it| int(order::<Amount>(&it)? as i8)),
        (QUANTITY, "isGreaterThan", &[QUANTITY], |it| bool(order::<Amount>(&it)?.is_gt())),
        (QUANTITY, "isLessThan", &[QUANTITY], |it| bool(order::<Amount>(&it)?.is_lt())),
        (QUANTITY, "add", &[DYN_TYPE], |it| Ok(CowVal::owned(amount(&it, 0)?.plus(amount(&it, 1)?)))),
        (QUANTITY, "sub", &[DYN_TYPE], |it| Ok(CowVal::owned(amount(&it, 0)?.minus(amount(&it, 1)?)))),
        (QUANTITY, "isInteger", &[], |it| bool(whole(&it)?.is_some())),
        (QUANTITY, "asInteger", &[], |it| int(whole(&it)?.map_or(i128::MAX, i128::from))),
        (QUANTITY, "asApproximateFloat", &[], |it| {
            Ok(CowVal::owned(CelDouble::from(amount(&it, 0)?.0 as f64 / 1e3)))
        }),
        (SEMVER, "compareTo", &[SEMVER], |it| int(order::<Semver>(&it)? as i8)),
        (SEMVER, "isGreaterThan", &[SEMVER], |it| bool(order::<Semver>(&it)?.is_gt())),
        (SEMVER, "isLessThan", &[SEMVER], |it| bool(order::<Semver>(&it)?.is_lt())),
        (SEMVER, "major", &[], |it| int(arg::<Semver>(&it, 0)?.0.major)),
        (SEMVER, "minor", &[], |it| int(arg::<Semver>(&it, 0)?.0.minor)),
        (SEMVER, "patch", &[], |it| int(arg::<Semver>(&it, 0)?.0.patch)),
        (STRING_TYPE, "matches", &[STRING_TYPE], matches),
        (STRING_TYPE, "find", &[STRING_TYPE], |it| {
            let found = regex(&it)?.find(text(&it, 0)?).map_or("", |found| found.as_str());
            Ok(CowVal::owned(CelString::from(found.to_owned())))
        }),
        (STRING_TYPE, "findAll", &[STRING_TYPE], find_all),
        (STRING_TYPE, "findAll", &[STRING_TYPE, INT_TYPE], find_all),
        (LIST_TYPE, "min", &[], |it| extreme(&it, Ordering::Less)),
        (LIST_TYPE, "max", &[], |it| extreme(&it, Ordering::Greater)),
        (LIST_TYPE, "sum", &[], sum),
        (LIST_TYPE, "indexOf", &[DYN_TYPE], |it| position(&it, <[_]>::first)),
        (LIST_TYPE, "lastIndexOf", &[DYN_TYPE], |it| position(&it, <[_]>::last)),
        (LIST_TYPE, "isSorted", &[], |it| {
            let in_order =
                |so_far: bool, pair: &[&dyn Val]| compare(pair[0], pair[1]).map(|it| so_far && it.is_le());
            bool(items(&it)?.windows(2).try_fold(true, in_order)?)
        }),
    ];
    for (id, (name, args, function)) in functions.into_iter().enumerate() {
        env.add_overload(
            name,
            &format!("kubernetes.function.{id}"),
            args.iter().map(Type::to_owned).collect::<Vec<_>>(),
            function,
        )?;
    }
    for (id, (target, name, args, function)) in methods.into_iter().enumerate() {
        env.add_member_overload(
            name,
            &format!("kubernetes.method.{id}"),
            target,
            args.iter().map(Type::to_owned).collect::<Vec<_>>(),
            function,
        )?;
    }
    [QUANTITY, SEMVER].into_iter().try_for_each(|it| env.add_type(it))
}
