"""The types that only Dynamo uses. Its JSON fixes their names and their fields."""
