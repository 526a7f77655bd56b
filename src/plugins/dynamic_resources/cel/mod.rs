//! CEL selectors: the `cel` crate, with the device variable, Kubernetes' libraries and a cost limit.

mod cost;
mod library;
mod variable;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, Value, extensions};

use super::device::Facts;
use variable::{Part, Reads};

/// The API server's limit.
const LONGEST_EXPRESSION: usize = 10 << 10;
/// The most that CEL's definition requires of a parser. Each level takes much stack.
const DEEPEST_NESTING: u16 = 32;
const MOST_VERDICTS: usize = 16;

static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let libraries = [
        extensions::bindings,
        extensions::two_var_comprehensions,
        extensions::strings,
        extensions::lists,
        extensions::sets,
        extensions::network,
        library::register,
        cost::register,
    ];
    libraries.into_iter().try_for_each(|register| register(&mut env))?;
    Ok(Arc::new(env))
});

pub(super) type Verdict = Result<bool, Rc<str>>;

pub(super) struct Expression {
    program: Result<(IdedExpr, Arc<Env>), Rc<str>>,
    /// The latest verdicts. Each holds for any device that agrees in all that was read to reach it.
    verdicts: VecDeque<(Reads, Verdict)>,
}

fn compile(text: &str) -> Result<(IdedExpr, Arc<Env>), String> {
    if text.len() > LONGEST_EXPRESSION {
        return Err(format!("it is longer than {LONGEST_EXPRESSION} bytes"));
    }
    let env = ENV.as_ref().map_err(ToString::to_string)?;
    let first_line =
        |errors: cel::ParseErrors| errors.to_string().lines().next().unwrap_or_default().to_owned();
    let mut tree = env.parser().max_recursion_depth(DEEPEST_NESTING).parse(text).map_err(first_line)?;
    cost::meter(&mut tree);
    Ok((tree, Arc::clone(env)))
}

impl Expression {
    pub(super) fn new(text: &str) -> Self {
        Self {
            program: compile(text).map_err(|why| format!("CEL compile error: {why}").into()),
            verdicts: VecDeque::new(),
        }
    }

    /// Also returns what it cost.
    pub(super) fn verdict(&mut self, device: &Arc<Facts>) -> (Verdict, usize) {
        let (tree, env) = match &self.program {
            Ok(program) => program,
            Err(error) => return (Err(Rc::clone(error)), 0),
        };
        if let Some((_, verdict)) = self.verdicts.iter().find(|(reads, _)| reads.hold_for(device)) {
            return (verdict.clone(), 0);
        }
        let mut context = Context::with_env(Arc::clone(env));
        let (variable, reads) = Part::of(device);
        context.add_variable_as_val("device", Box::new(variable));
        context.set_interrupt(&cost::ends_the_loop);
        let (value, cost) = cost::of(|| context.resolve(tree));
        let verdict = match value {
            _ if cost::is_over_the_limit() => {
                Err("operation cancelled: actual cost limit exceeded".to_owned())
            }
            Ok(Value::Bool(matches)) => Ok(matches),
            Ok(other) => {
                Err(format!("CEL result of type {} could not be converted to bool", other.type_of()))
            }
            Err(error) => Err(describe(error)),
        };
        let verdict = verdict.map_err(|why| format!("CEL runtime error: {why}").into());
        if let Some(reads) = reads.finish() {
            self.verdicts.truncate(MOST_VERDICTS - 1);
            self.verdicts.push_front((reads, verdict.clone()));
        }
        (verdict, cost)
    }
}

/// In kube-scheduler's words, where people will have seen them.
fn describe(error: ExecutionError) -> String {
    const LONGEST: usize = 200;
    let text = match error {
        ExecutionError::NoSuchKey(key) => format!("no such key: {key}"),
        ExecutionError::NoSuchOverload(_) | ExecutionError::UnsupportedBinaryOperator(..) => {
            "no such overload".to_owned()
        }
        ExecutionError::UndeclaredReference(name) => {
            format!("berth knows no function or variable named {name}")
        }
        ExecutionError::FunctionError { message, .. } => message,
        other => other.to_string(),
    };
    text.chars().take(LONGEST).collect()
}
