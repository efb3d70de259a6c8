DROP TABLE {schema}.unsplit_calls;
