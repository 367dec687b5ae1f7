"""A WSGI application whose mirror is ready before gunicorn forks its workers."""

import json
import os

from sepal_filter import Mirror

users = Mirror(os.environ["SEPAL_TEST_URL"], "users")
users.wait_until_ready(30)


def application(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps([os.getpid(), users.guard(environ["QUERY_STRING"])]).encode()]
