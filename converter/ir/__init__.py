"""The intermediate representation: types, values, ops, functions and the rewrite driver."""
