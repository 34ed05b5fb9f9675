"""Set a cloud up from the templates in infra/ and the workers in lambdas/, and take it down again."""
