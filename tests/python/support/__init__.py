"""What the test files share: inputs, reference results, assertions and tables of operators."""
