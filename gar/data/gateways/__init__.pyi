from .log import GatewayLog as GatewayLog
from .log import read_traffic as read_traffic
from .names import name_in as name_in
from .requests import Request as Request
