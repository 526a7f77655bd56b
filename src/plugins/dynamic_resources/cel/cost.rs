//! Limits the time and the memory of one evaluation.
//!
//! The crate counts only the rounds of loops, and a few nested `cel.bind`s can double a string until it fills
//! the memory. So each call in an expression is wrapped in another, which charges for its result by size.

use std::cell::Cell;

use cel::common::ast::{CallExpr, EntryExpr, Expr, operators};
use cel::common::types::{CelOptional, DYN_TYPE, Kind};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError, IdedExpr};

use super::library::EQUALS;

/// As in Kubernetes, whose unit is also about one operation.
const LIMIT: usize = 1_000_000;
/// In bytes of text. No expression is longer, and no call can then make more than 100 MB.
const LARGEST_VALUE: usize = 10 << 10;
const SIZE_OF_AN_ITEM: usize = 8;
/// No expression can spell this name.
const CHARGE: &str = "@charge";

thread_local! {
    /// The crate's functions can capture nothing.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn of<T>(evaluate: impl FnOnce() -> T) -> (T, usize) {
    SPENT.set(0);
    (evaluate(), SPENT.get().min(LIMIT))
}

/// The crate asks this before each round of a loop.
pub(super) fn ends_the_loop() -> bool {
    spend(1).is_err()
}

pub(super) fn is_over_the_limit() -> bool {
    SPENT.get() > LIMIT
}

pub(super) fn spend(cost: usize) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(cost));
    if is_over_the_limit() { Err(ExecutionError::Interrupted) } else { Ok(()) }
}

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE], |mut args| {
        let value: CowVal = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
        let size = size_of(&*value);
        spend(if size > LARGEST_VALUE { usize::MAX } else { 1 + size / SIZE_OF_AN_ITEM }).map(|()| value)
    })
}

fn size_of(value: &dyn Val) -> usize {
    // Numbers and the like, and the device, which is only borrowed.
    if value.as_any().is_some() {
        return 0;
    }
    if let Some(optional) = value.downcast_ref::<CelOptional>() {
        return optional.inner().map_or(0, size_of);
    }
    let Some(items) = value.as_iterable() else {
        return value.as_sizer().map_or(0, |text| text.size().inner().unsigned_abs() as usize);
    };
    let (mut items, mut size) = (items.iter(), 0);
    let map = value.as_indexer().filter(|_| value.get_type().kind() == Kind::Map);
    while let Some(item) = items.next() {
        size += SIZE_OF_AN_ITEM
            + size_of(item)
            + map.and_then(|map| map.get(item).ok()).map_or(0, |it| size_of(&*it));
    }
    size
}

fn charge(tree: &mut IdedExpr) {
    let call = CallExpr { func_name: CHARGE.to_owned(), target: None, args: vec![std::mem::take(tree)] };
    tree.expr = Expr::Call(call);
}

/// Rewrites a parsed expression so that it is charged for.
pub(super) fn meter(tree: &mut IdedExpr) {
    let item = |item: &mut IdedExpr| {
        meter(item);
        charge(item);
    };
    match &mut tree.expr {
        Expr::Call(call) => {
            call.target.iter_mut().map(|it| &mut **it).chain(&mut call.args).for_each(meter);
            if call.func_name == operators::EQUALS {
                call.func_name = EQUALS.to_owned();
            }
            // The crate recognises a loop's own steps by their form, and does them in place.
            let is_accumulator =
                |arg: &IdedExpr| matches!(&arg.expr, Expr::Ident(name) if name.starts_with('@'));
            if !call.args.iter().any(is_accumulator) {
                charge(tree);
            }
        }
        Expr::Comprehension(it) => {
            [&mut it.iter_range, &mut it.accu_init, &mut it.loop_cond, &mut it.loop_step, &mut it.result]
                .into_iter()
                .for_each(meter);
            charge(tree);
        }
        Expr::List(list) => list.elements.iter_mut().for_each(item),
        Expr::Map(map) => map.entries.iter_mut().for_each(|entry| {
            if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                [&mut entry.key, &mut entry.value].into_iter().for_each(item);
            }
        }),
        Expr::Select(select) => meter(&mut select.operand),
        // No message type is declared, so a struct is an error before its fields are read.
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}
