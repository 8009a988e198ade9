"""The text of a URL: its links, what may be shown of it, and the part that says which object it means."""

import re
from urllib.parse import quote

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_BEFORE_A_LINK = re.compile(r"::(?=(?:\w+::)*[A-Za-z][\w+.-]+://)")

ARCHIVES = ("zip", "tar")
WEB = ("http", "https")
_WRAPPERS = (*ARCHIVES, "libarchive", "reference", "dir")  # what follows their :: may be a plain path
_NAMING_A_CONTAINER = ("abfs", "abfss", "az", "wasb", "wasbs")  # before the @, where others name a user

# The parameters that sign a URL, in lower case. The first of each row is the signature itself.
_SIGNING_PARAMETERS = (
    # S3, and the stores that copy it
    "x-amz-signature x-amz-algorithm x-amz-credential x-amz-date x-amz-expires x-amz-signedheaders "
    "x-amz-security-token",
    # Google Cloud Storage
    "x-goog-signature x-goog-algorithm x-goog-credential x-goog-date x-goog-expires x-goog-signedheaders",
    # The older form of both, and CloudFront
    "signature expires awsaccesskeyid googleaccessid x-amz-security-token key-pair-id policy",
    # Azure
    "sig se st sp sv sr si sip spr ss srt skoid sktid skt ske sks skv",
    # OpenStack Swift
    "temp_url_sig temp_url_expires",
)
_EVERYDAY_WORDS = ("signature", "sig")  # on its own, such a parameter may well choose the object


def is_url(place: str) -> bool:
    return _URL.match(place) is not None


def protocol_of(url: str) -> str:
    """That of the first link, or "" for a plain path."""
    return url.partition(":")[0].lower() if is_url(url) else ""


def links_of(url: str) -> list[str]:
    """The links of a chain such as zip://a.csv::s3://b/c.zip. Any other :: is part of a name."""
    protocol = protocol_of(url)
    if protocol in ("", *WEB):
        return [url]
    if url[len(protocol) :].startswith("::"):  # a link without a path, as in simplecache::s3://b/a.csv
        first, _, rest = url.partition("::")
    elif _BEFORE_A_LINK.search(url):
        first, rest = _BEFORE_A_LINK.split(url, maxsplit=1)
    elif protocol in _WRAPPERS and "::" in url:
        first, _, rest = url.partition("::")
    else:
        return [url]
    return [first, *links_of(rest)]


def without_secrets(url: str) -> str:
    """Without user, password, query and fragment, in each link."""
    return "::".join(map(_link_without_secrets, links_of(url)))


def _link_without_secrets(link: str) -> str:
    protocol = protocol_of(link)
    if protocol in ("", *ARCHIVES):
        return link
    start, _, rest = link.partition("://")
    rest = re.split(r"[?#]", rest)[0]
    authority, slash, path = rest.partition("/")
    login, _, host = authority.rpartition("@")
    if protocol in _NAMING_A_CONTAINER and ":" not in login:
        return f"{start}://{rest}"
    if re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", host):
        return f"{start}://{host}{slash}{path}"
    # What follows the colon is no port, so it is a password that holds a /, a ? or a #.
    _, at_sign, after_login = rest.rpartition("@")
    return f"{start}://{after_login if at_sign else ''}"


def without_signature(url: str) -> str:
    """Without the parameters that only grant access. Any other may choose the object, and so it stays."""
    *outer_links, link = links_of(url)
    if protocol_of(link) not in WEB:
        return url
    place, _, query = link.partition("#")[0].partition("?")
    parameters = [(parameter.partition("=")[0].lower(), parameter) for parameter in query.split("&")]
    names = {name for name, _ in parameters}
    for row in _SIGNING_PARAMETERS:
        signature, *others = row.split()
        stands_alone = names.isdisjoint(others)
        if signature not in names or (stands_alone and signature in _EVERYDAY_WORDS):
            continue
        kept = [parameter for name, parameter in parameters if name != signature and name not in others]
        return "::".join([*outer_links, f"{place}?{'&'.join(kept)}"])
    return url


def minimally_quoted(path_and_query: str) -> str:
    """Only what no URL may hold is quoted. A signature covers the exact spelling of the rest."""
    escaped = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", path_and_query)
    return quote(escaped, safe="%/?:@!$&'()*+,;=[]")
