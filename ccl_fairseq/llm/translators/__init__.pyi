from .loading import is_translator as is_translator
from .loading import load_translator as load_translator
from .translator import Translator as Translator
from .tuning import tune_translator as tune_translator
