//! Runs a template's syntax tree, within a budget of time and memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use minijinja::machinery::ast::{BinOpKind, Call, CallArg, Expr, ForLoop, Stmt, UnaryOpKind};
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Value, context};
use transom_sdk::Zone;

use super::{Outcome, defined, filters, invalid, operators, time};

/// In bytes of text that are made or read. A step, or an item of a list, counts as `STEP` bytes.
const BUDGET: usize = 4 << 20;
const STEP: usize = 16;
/// How deep statements, expressions and values may nest.
const DEEPEST: usize = 130;
/// The filters and methods whose cost can be the product of the sizes of their arguments.
const QUADRATIC: &[&str] = &["format", "join", "map", "regex", "reject", "replace", "select"];

static LIBRARY: LazyLock<Environment> = LazyLock::new(filters::library);

/// Home Assistant has most of its filters as functions too, so here there is no difference.
pub fn has_function(name: &str) -> bool {
    time::FUNCTIONS.contains(&name) || minijinja::tests::is_filter(&LIBRARY.empty_state(), name)
}

pub struct Interpreter<'a> {
    /// The template's variables, and then those of each loop that it is in.
    scopes: Vec<HashMap<String, Value>>,
    zone: &'a Zone,
    output: Option<String>,
    budget: usize,
    depth: usize,
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Continue,
    Break,
}

impl<'a> Interpreter<'a> {
    pub fn new(variables: HashMap<&str, Value>, zone: &'a Zone) -> Self {
        let variables = [("this", context! {})].into_iter().chain(variables);
        let scopes = vec![variables.map(|(name, value)| (name.to_owned(), value)).collect()];
        Self { scopes, zone, output: None, budget: BUDGET, depth: 0 }
    }

    /// Nothing, if all that the template writes is white space and undefined values.
    pub fn render(mut self, template: &Stmt) -> Outcome<Option<String>> {
        self.run(std::slice::from_ref(template))?;
        Ok(self.output.map(|text| text.trim().to_owned()))
    }

    fn run(&mut self, statements: &[Stmt]) -> Outcome<Flow> {
        for statement in statements {
            let flow = self.nested(|this| this.execute(statement))?;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn execute(&mut self, statement: &Stmt) -> Outcome<Flow> {
        match statement {
            Stmt::Template(template) => return self.run(&template.children),
            Stmt::IfCond(it) => {
                let holds = self.evaluate(&it.expr)?.is_true();
                return self.run(if holds { &it.true_body } else { &it.false_body });
            }
            Stmt::Continue(_) => return Ok(Flow::Continue),
            Stmt::Break(_) => return Ok(Flow::Break),
            Stmt::EmitRaw(it) if self.output.is_none() && it.raw.trim().is_empty() => {}
            Stmt::EmitRaw(it) => self.emit(&it.raw.into())?,
            Stmt::EmitExpr(it) => self.evaluate(&it.expr).and_then(|value| self.emit(&value))?,
            Stmt::Set(it) => self.evaluate(&it.expr).and_then(|v| self.assign(&it.target, v))?,
            Stmt::ForLoop(it) => self.repeat(it)?,
            _ => return Err(invalid("this statement is not supported")),
        }
        Ok(Flow::Next)
    }

    fn emit(&mut self, value: &Value) -> Outcome<()> {
        if !value.is_undefined() {
            self.charge_for(value)?;
            self.output.get_or_insert_default().push_str(&value.to_string());
        }
        Ok(())
    }

    fn repeat(&mut self, each: &ForLoop) -> Outcome<()> {
        self.scopes.push(HashMap::new());
        let mut items = Vec::new();
        for item in self.evaluate(&each.iter)?.try_iter()? {
            self.assign(&each.target, item.clone())?;
            if self.optional(each.filter_expr.as_ref())?.is_none_or(|it| it.is_true()) {
                items.push(item);
            }
        }
        let length = items.len();
        for (index0, item) in items.into_iter().enumerate() {
            let (index, first, last) = (index0 + 1, index0 == 0, index0 + 1 == length);
            self.scopes.pop();
            self.scopes
                .push([("loop".into(), context! { index0, index, first, last, length })].into());
            self.assign(&each.target, item)?;
            if self.run(&each.body)? == Flow::Break {
                break;
            }
        }
        self.scopes.pop();
        if length == 0 { self.run(&each.else_body).map(drop) } else { Ok(()) }
    }

    fn assign(&mut self, target: &Expr, value: Value) -> Outcome<()> {
        self.charge(STEP)?;
        match target {
            Expr::Var(it) => _ = self.scopes.last_mut().map(|all| all.insert(it.id.into(), value)),
            Expr::List(it) if value.len() == Some(it.items.len()) => {
                for (target, item) in it.items.iter().zip(value.try_iter()?) {
                    self.assign(target, item)?;
                }
            }
            // A namespace is a map that is replaced where it was defined, so that no value is cyclic.
            Expr::GetAttr(it) => {
                let Expr::Var(name) = &it.expr else { return Err(invalid("expected a namespace")) };
                let old = self.evaluate(&it.expr)?;
                let new =
                    self.call("dict", &[old, Kwargs::from_iter([(it.name, value)]).into()])?;
                let place = self.scopes.iter_mut().rev().find_map(|all| all.get_mut(name.id));
                *place.ok_or_else(|| invalid("expected a namespace"))? = new;
            }
            _ => return Err(invalid("the value does not fit the variables")),
        }
        Ok(())
    }

    fn evaluate(&mut self, expr: &Expr) -> Outcome {
        let value = self.nested(|this| this.compute(expr))?;
        let root = std::iter::successors(receiver(expr), |it| receiver(it)).last();
        match root.and_then(negated) {
            Some(_) => self.operate(&BinOpKind::Sub, &0.into(), &value),
            None => Ok(value),
        }
    }

    /// Evaluates the `a` of `a.b`. MiniJinja parses `-a.b` as `(-a).b`, so the sign is left for last.
    fn unsigned(&mut self, expr: &Expr) -> Outcome {
        self.nested(|this| this.compute(negated(expr).unwrap_or(expr)))
    }

    fn optional(&mut self, expr: Option<&Expr>) -> Outcome<Option<Value>> {
        expr.map(|expr| self.evaluate(expr)).transpose()
    }

    fn all(&mut self, exprs: &[Expr]) -> Outcome<Vec<Value>> {
        exprs.iter().map(|expr| self.evaluate(expr)).collect()
    }

    fn compute(&mut self, expr: &Expr) -> Outcome {
        match expr {
            Expr::Const(it) => Ok(it.value.clone()),
            Expr::Var(it) => {
                let found = self.scopes.iter().rev().find_map(|all| all.get(it.id));
                Ok(found.cloned().unwrap_or_default())
            }
            Expr::GetAttr(it) => self.unsigned(&it.expr)?.get_attr(it.name),
            Expr::GetItem(it) => {
                let (container, key) =
                    (self.unsigned(&it.expr)?, self.evaluate(&it.subscript_expr)?);
                self.charge(container.as_str().map_or(0, str::len))?;
                container.get_item(&key)
            }
            Expr::Slice(it) => {
                let whole = self.unsigned(&it.expr)?;
                self.charge_for(&whole)?;
                let [start, stop, step] =
                    [&it.start, &it.stop, &it.step].map(|bound| self.optional(bound.as_ref()));
                operators::slice(&whole, [start?, stop?, step?])
            }
            Expr::List(it) => self.all(&it.items).and_then(|items| self.made(items.into())),
            Expr::Map(it) => {
                let entries = self.all(&it.keys)?.into_iter().zip(self.all(&it.values)?);
                self.made(Value::from_object(entries.collect::<BTreeMap<_, _>>()))
            }
            Expr::IfExpr(it) => match self.evaluate(&it.test_expr)?.is_true() {
                true => self.evaluate(&it.true_expr),
                false => Ok(self.optional(it.false_expr.as_ref())?.unwrap_or_default()),
            },
            Expr::UnaryOp(it) => match (&it.op, self.evaluate(&it.expr)?) {
                (UnaryOpKind::Not, value) => Ok((!value.is_true()).into()),
                (UnaryOpKind::Neg, value) => self.operate(&BinOpKind::Sub, &0.into(), &value),
            },
            Expr::BinOp(it) => match (&it.op, self.evaluate(&it.left)?) {
                (BinOpKind::ScAnd, left) if !left.is_true() => Ok(left),
                (BinOpKind::ScOr, left) if left.is_true() => Ok(left),
                (op, left) => self.evaluate(&it.right).and_then(|it| self.operate(op, &left, &it)),
            },
            Expr::Compare(it) => {
                let mut left = self.evaluate(&it.expr)?;
                for link in &it.ops {
                    let (right, (op, wanted)) =
                        (self.evaluate(&link.expr)?, operators::comparison(&link.op));
                    if self.operate(&op, &left, &right)?.is_true() != wanted {
                        return Ok(false.into());
                    }
                    left = right;
                }
                Ok(true.into())
            }
            Expr::Filter(it) => {
                let value = self.optional(it.expr.as_ref())?;
                let arguments = self.arguments(value, &it.args)?;
                self.call(it.name, &arguments)
            }
            Expr::Test(it) => {
                let value = self.evaluate(&it.expr)?;
                let arguments = self.arguments(Some(value), &it.args)?;
                self.charge_for_call(it.name, &arguments)?;
                LIBRARY.empty_state().perform_test(it.name, &arguments).map(Value::from)
            }
            Expr::Call(it) => self.invoke(it),
        }
    }

    fn operate(&mut self, op: &BinOpKind, left: &Value, right: &Value) -> Outcome {
        let sizes = self.charge_for(left)? + self.charge_for(right)?;
        match (op, left.kind()) {
            (BinOpKind::Rem, ValueKind::String) => {
                let values = match right.kind() {
                    ValueKind::Seq => right.try_iter()?.collect(),
                    _ => vec![defined(right)?.clone()],
                };
                return self.call("format", &[vec![left.clone()], values].concat());
            }
            (BinOpKind::Mul, ValueKind::String | ValueKind::Seq) => {
                self.charge(sizes.saturating_mul(right.as_usize().unwrap_or(0)))?;
            }
            _ => {}
        }
        operators::apply(op, left, right)
    }

    fn invoke(&mut self, call: &Call) -> Outcome {
        let name = match negated(&call.expr).unwrap_or(&call.expr) {
            Expr::Var(function) => function.id,
            // Python's `dict` has no such method, yet through Jinja it does what `dict` itself does.
            Expr::GetAttr(method) if method.name == "from_keys" => "dict",
            Expr::GetAttr(method) => {
                let object = self.unsigned(&method.expr)?;
                let arguments = self.arguments(Some(object), &call.args)?;
                self.charge_for_call(method.name, &arguments)?;
                let (object, rest) = arguments.split_first().ok_or_else(|| invalid("no object"))?;
                let state = LIBRARY.empty_state();
                return self.made(defined(object)?.call_method(&state, method.name, rest)?);
            }
            _ => return Err(invalid("this cannot be called")),
        };
        let arguments = self.arguments(None, &call.args)?;
        self.call(name, &arguments)
    }

    fn call(&mut self, name: &str, arguments: &[Value]) -> Outcome {
        self.charge_for_call(name, arguments)?;
        self.made(match time::FUNCTIONS.contains(&name) {
            true => time::call(name, arguments, self.zone)?,
            false => LIBRARY.empty_state().apply_filter(name, arguments)?,
        })
    }

    fn arguments(&mut self, first: Option<Value>, rest: &[CallArg]) -> Outcome<Vec<Value>> {
        let (mut values, mut named) = (Vec::from_iter(first), Vec::new());
        for argument in rest {
            match argument {
                CallArg::Pos(expr) => values.push(self.evaluate(expr)?),
                CallArg::Kwarg(name, expr) => named.push((*name, self.evaluate(expr)?)),
                _ => return Err(invalid("arguments cannot be unpacked")),
            }
        }
        values.extend((!named.is_empty()).then(|| Kwargs::from_iter(named).into()));
        Ok(values)
    }

    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.charge(STEP)?;
        if self.depth == DEEPEST {
            return Err(invalid("it is nested too deeply"));
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    fn made(&mut self, value: Value) -> Outcome {
        self.charge_for(&value).map(|_| value)
    }

    fn charge_for_call(&mut self, name: &str, arguments: &[Value]) -> Outcome<()> {
        let Some((first, rest)) = arguments.split_first() else { return Ok(()) };
        let size = self.charge_for(first)?;
        let others = rest.iter().map(|it| self.charge_for(it)).sum::<Outcome<usize>>()?;
        if QUADRATIC.iter().any(|prefix| name.starts_with(prefix)) {
            self.charge(size.saturating_mul(others) / STEP)?;
        }
        if name.starts_with("regex") {
            self.charge(filters::LARGEST_REGEX / STEP)?;
        }
        if let ("format", Some(format)) = (name, first.as_str()) {
            // Any number in a format may be a width to pad to.
            for digits in format.split(|c: char| !c.is_ascii_digit()) {
                self.charge(digits.parse::<f64>().map_or(0, |width| width as usize))?;
            }
        }
        Ok(())
    }

    /// Charges for the size of a value, and gives it. Parts that are shared count each time.
    fn charge_for(&mut self, value: &Value) -> Outcome<usize> {
        let before = self.budget;
        self.nested(|this| match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                value.try_iter()?.try_for_each(|item| this.charge_for(&item).map(drop))
            }
            ValueKind::Map => value.try_iter()?.try_for_each(|key| {
                this.charge_for(&key)?;
                this.charge_for(&value.get_item(&key)?).map(drop)
            }),
            _ => this.charge(value.as_str().map_or(0, str::len)),
        })?;
        Ok(before - self.budget)
    }

    fn charge(&mut self, cost: usize) -> Outcome<()> {
        let left = self.budget.checked_sub(cost);
        self.budget = left.ok_or_else(|| invalid("it takes too much time or memory"))?;
        Ok(())
    }
}

/// The `a` of `a.b`, `a[b]` or `a(b)`.
fn receiver<'a, 's>(expr: &'a Expr<'s>) -> Option<&'a Expr<'s>> {
    match expr {
        Expr::GetAttr(it) => Some(&it.expr),
        Expr::GetItem(it) => Some(&it.expr),
        Expr::Slice(it) => Some(&it.expr),
        Expr::Call(it) => Some(&it.expr),
        _ => None,
    }
}

/// The `a` of `-a`.
fn negated<'a, 's>(expr: &'a Expr<'s>) -> Option<&'a Expr<'s>> {
    match expr {
        Expr::UnaryOp(it) if matches!(it.op, UnaryOpKind::Neg) => Some(&it.expr),
        _ => None,
    }
}
