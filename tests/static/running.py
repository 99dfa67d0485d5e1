from jaxops import static


def run(program, feed, *fetches):
    return static.Executor().run(program, feed=feed, fetch_list=list(fetches))


def start():
    run(static.default_startup_program(), {})
