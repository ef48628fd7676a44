import ranklog


class Tiny(ranklog.Backend):
    connection = "ranklog_tiny.connection:TinyConnection"
    key_variable = "TINY_API_KEY"
    url_variable = "TINY_URL"
    sdk = "requests"
