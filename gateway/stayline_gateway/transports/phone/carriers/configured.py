"""The carriers that a gateway's flags have credentials for."""

from stayline.domain.errors import StartupError
from stayline_gateway.settings import PhoneSettings
from stayline_gateway.transports.phone.carrier import Carrier, CarrierApi
from stayline_gateway.transports.phone.carriers.asterisk import Asterisk, AsteriskApi
from stayline_gateway.transports.phone.carriers.twilio import Twilio, TwilioApi


def carriers_of(flags: PhoneSettings) -> tuple[list[Carrier], dict[str, CarrierApi]]:
    """The carriers that can bring calls, and by their names the APIs of those that can also place them."""
    _check(flags)
    carriers: list[Carrier] = []
    apis: dict[str, CarrierApi] = {}
    if flags.twilio_auth_token:
        carriers.append(twilio := Twilio(str(flags.public_url), flags.twilio_auth_token))
        if account := flags.twilio_account_sid:
            apis[twilio.name] = TwilioApi(twilio, flags.twilio_api_url, account, flags.twilio_auth_token[0])
    if flags.telnyx_public_key:
        # Only Telnyx needs `cryptography` and PyAV.
        from stayline_gateway.transports.phone.carriers.telnyx import Telnyx, TelnyxApi

        carriers.append(telnyx := Telnyx(str(flags.public_url), flags.telnyx_public_key))
        if key := flags.telnyx_api_key:
            ids = (str(flags.telnyx_account_sid), str(flags.telnyx_application_sid))
            apis[telnyx.name] = TelnyxApi(telnyx, flags.telnyx_api_url, *ids, key)
    if flags.asterisk_password:
        carriers.append(Asterisk(flags.asterisk_password))
        if flags.asterisk_api_url:
            apis[Asterisk.name] = AsteriskApi(flags.asterisk_api_url, flags.asterisk_password[0])
    if flags.allow_dial and not apis:
        raise StartupError("--allow-dial needs --twilio-account-sid, --telnyx-api-key or --asterisk-api-url.")
    return carriers, apis


def _check(flags: PhoneSettings) -> None:
    if (flags.twilio_auth_token or flags.telnyx_public_key) and not flags.public_url:
        raise StartupError("Twilio and Telnyx need a --public-url, such as https://voice.example.com.")
    needs = {
        "twilio_account_sid": ("twilio_auth_token",),
        "telnyx_api_key": ("telnyx_public_key", "telnyx_account_sid", "telnyx_application_sid"),
        "asterisk_api_url": ("asterisk_password",),
    }
    for given, others in needs.items():
        if getattr(flags, given) and (missing := [name for name in others if not getattr(flags, name)]):
            raise StartupError(f"--{given} needs --{' and --'.join(missing)}.".replace("_", "-"))
