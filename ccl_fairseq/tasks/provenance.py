from ..compat.guards import describe_inputs as describe_inputs
from ..compat.guards import describe_split as describe_split
